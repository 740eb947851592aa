"""When events happen: the times that a model writes, and the rules by which they repeat."""

import re
from calendar import isleap
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events
from dateutil.rrule import rrulestr  # type: ignore[import-untyped]
from icalendar import Event, vRecur

from journeyman.errors import ToolError
from journeyman.tools.toolbox import one_line

_FREQUENCIES = ("DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_FINE_PARTS = {"BYSECOND", "BYMINUTE"}


def moment(text: str, zone: tzinfo) -> date:
    """A day, or a time in `zone`. One that the clocks skip or pass twice is refused."""
    text = text.strip()
    try:
        value = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        if not 1900 <= value.year <= 2200:
            raise ValueError
    except ValueError:
        raise ToolError(
            f"{text[:40]!r} is not a date such as 2027-03-15, or a time such as "
            f"2027-03-15T14:30. Today is {datetime.now(zone):%A %Y-%m-%d}."
        ) from None
    if not isinstance(value, datetime):
        return value
    if value.tzinfo:
        local = value.astimezone(zone).replace(microsecond=0)
        return local.astimezone(UTC) if local.fold else local  # iCalendar has no second 02:30
    local = value.replace(tzinfo=zone, microsecond=0)
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise ToolError(
            f"The clocks change in {zone}, so {text} is skipped or comes twice. Give another "
            f"time, or add an offset such as {local:%z}."
        )
    return local


def instant(value: date, zone: tzinfo) -> datetime:
    """In UTC. A day, and a time without a zone, are taken to be in `zone`."""
    value = value if isinstance(value, datetime) else datetime.combine(value, time())
    return value.replace(tzinfo=value.tzinfo or zone).astimezone(UTC)


def local(value: date, zone: tzinfo) -> datetime:
    return instant(value, zone).astimezone(zone)


def span(event: Event, zone: tzinfo) -> str:
    start, end = local(event.start, zone), local(event.end, zone)
    if not isinstance(event.start, datetime):
        last = end.date() - timedelta(1)
        return f"{start:%a %Y-%m-%d}{f' to {last:%a %Y-%m-%d}' * (last > start.date())}, all day"
    until = f"{end:%H:%M}" if end.date() == start.date() else f"{end:%a %Y-%m-%d %H:%M}"
    return f"{start:%a %Y-%m-%d %H:%M} to {until}"


def occurrences(events: Sequence[Event], start: datetime, end: datetime) -> list[Event]:
    """Those that overlap the period, each with a RECURRENCE-ID. Cancelled ones are left out."""
    for event in events:
        for rule in every(event, "RRULE"):
            _check_workable(rule, event.start)
    calendar = icalendar.Calendar()
    calendar.subcomponents = list(events)
    found = recurring_ical_events.of(calendar).between(start, end)
    return [one for one in found if str(one.get("STATUS")).upper() != "CANCELLED"]


def _check_workable(rule: Any, start: date) -> None:
    """Raises `ValueError` for a rule that would take minutes to work out."""
    frequencies = _FREQUENCIES if "BYSETPOS" in rule else (*_FREQUENCIES, "HOURLY")
    if rule["FREQ"][0] not in frequencies or any(rule.get(part, [])[4:] for part in _FINE_PARTS):
        raise ValueError("it repeats too often to list")
    if rule.get("INTERVAL", [1])[0] < 1:
        raise ValueError("it repeats with no interval")
    # dateutil looks for a 30th of February until the year 9999, so this begins shortly before.
    kind = isleap(start.year), date(start.year, 1, 1).weekday()
    year = next(y for y in range(9970, 0, -1) if (isleap(y), date(y, 1, 1).weekday()) == kind)
    endless: Any = vRecur({name: rule[name] for name in rule.keys() - {"UNTIL", "COUNT"}})
    late = datetime(year, *start.timetuple()[1:6])
    if not next(iter(rrulestr(endless.to_ical().decode(), dtstart=late)), None):
        raise ValueError("it never occurs")


def every(event: Event, name: str) -> list[Any]:
    """The values of a property that may come more than once."""
    values = event.get(name, [])
    return values if isinstance(values, list) else [values]


def repetition(text: str, start: date, zone: tzinfo) -> Any:
    """A rule for a series that begins at `start`, from a word such as "weekly" or an RRULE."""
    text = "".join(text.upper().split()).removeprefix("RRULE:").rstrip(";")
    text = f"FREQ={text}" if text in _FREQUENCIES else text
    try:
        if not re.fullmatch(r"([A-Z]+=[A-Z0-9,+-]+(;|$))+", text):
            raise ValueError("it is not made of NAME=VALUE parts")
        rule: Any = vRecur.from_ical(text)
        if rule.get("FREQ", [""])[0] not in _FREQUENCIES or _FINE_PARTS & rule.keys():
            raise ValueError(f"FREQ must be one of {', '.join(_FREQUENCIES)}")
        if min(rule.get("INTERVAL", [1]) + rule.get("COUNT", [1])) < 1:
            raise ValueError("INTERVAL and COUNT start at 1")
        if "UNTIL" in rule and "COUNT" in rule:
            raise ValueError("it has both UNTIL and COUNT")
        if "UNTIL" in rule:
            rule["UNTIL"] = [_until(rule["UNTIL"][0], start, zone)]
        _check_workable(rule, start)
        own = start if isinstance(start, datetime) else datetime.combine(start, time())
        first = next(iter(rrulestr(rule.to_ical().decode(), dtstart=own)), None)
    except (ValueError, TypeError, LookupError) as error:
        raise ToolError(
            f"repeat is not a rule such as weekly or FREQ=WEEKLY;BYDAY=MO,WE;COUNT=6: "
            f"{one_line(error)}."
        ) from None
    if first != own:
        advice = f"Start on {first:%a %Y-%m-%d}, or change" if first else "It never occurs. Change"
        raise ToolError(f"The rule {text} leaves out the event's start. {advice} repeat.")
    return rule


def _until(last: date, start: date, zone: tzinfo) -> date:
    """The end of a series in the form that the standard asks for. A day counts in full."""
    if not isinstance(start, datetime):
        return last.date() if isinstance(last, datetime) else last
    last = last if isinstance(last, datetime) else datetime.combine(last, time(23, 59, 59))
    return instant(last, start.tzinfo) if start.tzinfo else local(last, zone).replace(tzinfo=None)
