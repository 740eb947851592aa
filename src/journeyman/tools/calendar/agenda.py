"""The calendar's tools."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from journeyman.context import Context
from journeyman.errors import ToolError, UsageError, needs_extra
from journeyman.threads import in_thread
from journeyman.tools import saving
from journeyman.tools.addresses import mailbox
from journeyman.tools.clock import time_zone
from journeyman.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from journeyman.tools.calendar.series import Series

MAX_BYTES, MAX_DAYS = 50 << 20, 1100


class _File:
    def __init__(self, path: str | PathLike[str]) -> None:
        self._file = Path(path).expanduser().resolve()
        if self._file.is_dir() or not self._file.parent.is_dir():
            raise UsageError(f"{path} must be an .ics file in a folder that exists.")

    def _load(self) -> str:
        # RFC 5545 warns that some programs fold a line in the middle of a character.
        rejoin = partial(re.compile(rb"\r?\n[ \t](?=[\x80-\xbf])").sub, b"")
        return saving.load(self._file, MAX_BYTES, rejoin)

    async def read(self, start: datetime, end: datetime) -> list[str]:
        return [await in_thread(self._load)]

    async def edit(self, id: str, change: Callable[[str], str]) -> None:
        def work() -> None:
            with saving.changing(self._file):
                saving.save(self._file, change(self._load()))

        await in_thread(work)


class Calendar(Toolbox):
    """Lets an agent list, create, change and cancel events.

        Agent(model, tools=[Calendar("work.ics", timezone="Europe/Oslo"), current_time])

    Args:
        target: An .ics file, which the first event makes, or the URL of a CalDAV server.
        timezone: The user's. By default this machine's.
        name: Which calendar, if the server has several.
        organizer: The user's mail address. With it, a server may mail invitations.
        writable: Whether the agent may do more than list.
        approval: Whether each change needs a person's consent.
        untrusted: Whether events may hold a stranger's words, as invitations do.
    """

    def __init__(
        self,
        target: str | PathLike[str],
        *,
        timezone: str | None = None,
        username: str | None = None,
        password: str | SecretStr | None = None,
        name: str | None = None,
        organizer: str | None = None,
        writable: bool = True,
        approval: bool = False,
        untrusted: bool = True,
    ) -> None:
        with needs_extra("tools"):
            import tzlocal

            from journeyman.tools.calendar import series  # noqa: F401
            from journeyman.tools.calendar.caldav import CalDAV

        is_url = isinstance(target, str) and "://" in target
        self._store = CalDAV(str(target), name, username, password) if is_url else _File(target)
        try:
            self._zone: tzinfo = time_zone(timezone) if timezone else tzlocal.get_localzone()
            self._organizer = organizer and mailbox(organizer)[1]
        except ToolError as error:
            raise UsageError(str(error)) from None
        self._offer(self.list_events, effect="read", untrusted=untrusted, links=True)
        if writable:
            sends = is_url and "participants"
            self._offer(self.create_event, self.change_event, sends=sends, approval=approval)
            self._offer(self.cancel_event, approval=approval)

    async def list_events(
        self, start: str | None = None, end: str | None = None, containing: str = ""
    ) -> str:
        """List the events in the calendar.

        Args:
            start: The first day, such as 2027-03-15, or a time. By default today.
            end: The last day, or a time. By default a week is listed.
            containing: Only events with this text in their details.
        """
        from journeyman.tools.calendar.ics import listing
        from journeyman.tools.calendar.times import local, moment

        zone, day = self._zone, "%a %Y-%m-%d"
        first = local(moment(start, zone) if start else datetime.now(zone).date(), zone)
        last = moment(end, zone) if end else first.date() + timedelta(6)
        stop = local(last if isinstance(last, datetime) else last + timedelta(1), zone)
        if not timedelta() < stop - first <= timedelta(MAX_DAYS):
            raise ToolError(f"The end must come after the start, by at most {MAX_DAYS} days.")
        texts = await self._store.read(first, stop)
        entries = await in_thread(listing, texts, first, stop, zone, containing)
        until = f"{stop:{day} %H:%M}" if isinstance(last, datetime) else f"{last:{day}}"
        period = f"from {first:{day} %H:%M} to {until} ({zone})"
        return "\n".join([f"Events {period}:", *entries]) if entries else f"No events {period}."

    async def create_event(
        self,
        ctx: Context,
        title: str,
        start: str,
        end: str | None = None,
        timezone: str | None = None,
        participants: list[str] | None = None,
        location: str | None = None,
        description: str | None = None,
        repeat: str | None = None,
    ) -> str:
        """Add an event to the calendar.

        Args:
            start: Such as 2027-03-15T14:30, or only a date for all day.
            end: A time, or the last day. By default the event takes an hour, or a day.
            timezone: Of start and end, such as Asia/Tokyo, if it is not the user's.
            participants: Mail addresses or names.
            repeat: daily, weekly, monthly, yearly or a rule such as FREQ=WEEKLY;BYDAY=MO;COUNT=6.
        """
        from journeyman.tools.calendar.series import Details

        details = Details(title, start, end, timezone, participants, location, description, repeat)

        def create(series: "Series") -> str:
            if not series.events:  # or else this call is a repeat of one that went through
                series.begin(ctx.key, details)
            return f"Created the event with id {ctx.key}: {series.when(series.events[0])}."

        return await self._edit(ctx.key, create, is_new=True)

    async def change_event(
        self,
        id: str,
        occurrence: str | None = None,
        title: str | None = None,
        start: str | None = None,
        end: str | None = None,
        timezone: str | None = None,
        participants: list[str] | None = None,
        location: str | None = None,
        description: str | None = None,
        repeat: str | None = None,
    ) -> str:
        """Change an event. Give only what changes.

        Args:
            id: From list_events.
            occurrence: If the event repeats, the date of the one to change, or "all".
            start: Such as 2027-03-15T14:30. The length stays. With "all", that of the first one.
            participants: The whole new list.
            repeat: A new rule, or "never".
        """
        from journeyman.tools.calendar.series import Details

        details = Details(title, start, end, timezone, participants, location, description, repeat)
        if all(value is None for name, value in vars(details).items() if name != "zone"):
            raise ToolError("Say what to change, such as start or title.")
        when = await self._edit(id, lambda series: series.when(series.change(details, occurrence)))
        return f"Changed. It is on {when}."

    async def cancel_event(self, id: str, occurrence: str | None = None) -> str:
        """Remove an event from the calendar.

        Args:
            id: From list_events.
            occurrence: If the event repeats, the date of the one to cancel, or "all".
        """
        return await self._edit(id, lambda series: f"Cancelled {series.cancel(occurrence)}.")

    async def _edit(self, id: str, work: Callable[["Series"], str], is_new: bool = False) -> str:
        from journeyman.tools.calendar.ics import Document
        from journeyman.tools.calendar.series import Series

        id, told = " ".join(id.split()), []

        def change(text: str) -> str:
            if id not in (document := Document(text)) and not is_new:
                raise ToolError(f"There is no event with id {id[:100]!r}. See list_events.")
            try:
                series = Series(document.events(id, strict=True), self._zone, self._organizer)
            except ValueError:
                raise ToolError(
                    "This event has a line that cannot be read, so it was left as it is. "
                    "The user can change it in a calendar program."
                ) from None
            told.append(work(series))
            return text if is_new and id in document else document.replaced(id, series.events)

        await self._store.edit(id, change)
        return told[0]
