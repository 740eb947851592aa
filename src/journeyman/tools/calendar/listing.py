"""The events of a period, as a model reads them."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta, tzinfo

from journeyman.errors import ToolError
from journeyman.threads import in_thread
from journeyman.tools.calendar import times
from journeyman.tools.calendar.ics import Document
from journeyman.tools.calendar.series import Series
from journeyman.tools.toolbox import one_line

MAX_LISTED, MAX_DAYS = 200, 1100


async def listing(
    read: Callable[[datetime, datetime], Awaitable[list[str]]],
    zone: tzinfo,
    start: str | None,
    end: str | None,
    containing: str,
) -> str:
    first = times.local(times.moment(start, zone) if start else datetime.now(zone).date(), zone)
    last = times.moment(end, zone) if end else first.date() + timedelta(6)
    stop = times.local(last if isinstance(last, datetime) else last + timedelta(1), zone)
    if not timedelta() < stop - first <= timedelta(MAX_DAYS):
        raise ToolError(f"The end must come after the start, by at most {MAX_DAYS} days.")
    texts = await read(first, stop)
    entries = await in_thread(_entries, zone, texts, first, stop, containing.casefold())
    until = f"{stop:%a %Y-%m-%d %H:%M}" if isinstance(last, datetime) else f"{last:%a %Y-%m-%d}"
    period = f"from {first:%a %Y-%m-%d %H:%M} to {until} ({zone})"
    return "\n".join([f"Events {period}:", *entries]) if entries else f"No events {period}."


def _entries(
    zone: tzinfo, texts: list[str], start: datetime, end: datetime, word: str
) -> list[str]:
    found, problems = [], []
    for document in map(Document, texts):
        for id in document.near(start, end):
            try:
                series = Series(document.events(id), zone)
                for one in times.occurrences(series.events, start, end):
                    entry = series.entry(id, one)
                    if word in f"{entry} {one.get('DESCRIPTION', '')}".casefold():
                        found.append((times.instant(one.start, zone), entry))
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                problems.append(f"{document.title(id)!r} ({one_line(error, 150)})")
            if len(found) > 50 * MAX_LISTED:
                raise ToolError("There are too many events to list. Ask for a shorter period.")
    entries = [entry for _, entry in sorted(found)[:MAX_LISTED]]
    if len(found) > MAX_LISTED:
        entries.append(f"{len(found) - MAX_LISTED} more follow. Ask for a later start.")
    if problems:
        entries.append(
            f"This list may be incomplete. {len(problems)} of the calendar's events cannot be "
            f"read: {'; '.join(problems[:5])}"
        )
    return entries
