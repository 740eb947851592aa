"""An iCalendar text, of which only the events in question are parsed or rewritten.

Writing a parsed calendar back would drop whatever the parser does not understand.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import x_wr_timezone  # type: ignore[import-untyped]
from icalendar import Event

from journeyman.errors import ToolError
from journeyman.tools.calendar.series import Series
from journeyman.tools.calendar.times import every, instant, occurrences
from journeyman.tools.saving import newline
from journeyman.tools.toolbox import folded, one_line

MAX_LISTED = 200
_EMPTY = "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Journeyman//EN\r\nEND:VCALENDAR\r\n"
_EDGE = re.compile(r"(?i)(?<![^\r\n\ufeff])(BEGIN|END):(VEVENT|VCALENDAR)[ \t]*(?:[\r\n]+|$)")
_KEY_LINE = re.compile(
    r"(?im)^(UID|SEQUENCE|DTSTART|DTEND|DURATION|RRULE|RDATE|RECURRENCE-ID)\b(.*)"
)
_SHORT = re.compile(r":P(1D|T(1?\dH)?(\d{1,3}M)?(\d{1,4}S)?)")  # a duration, under two days
_TIMES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")


class _Text(icalendar.vText):
    """icalendar would turn the backslash and N of a Windows path into a line break."""

    def to_ical(self) -> bytes:
        return b"\\\\".join(icalendar.vText(part).to_ical() for part in self.split("\\"))


class Document:
    def __init__(self, text: str) -> None:
        self._text = text if text.strip("\ufeff \r\n") else _EMPTY
        self._spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._days: dict[str, tuple[str, str]] = {}  # of the events that happen once
        self._frame: list[str] = []  # all that is no event
        self._seen: dict[tuple[str, str], str] = {}
        expected, begin, after = {"BEGIN:VCALENDAR"}, 0, 0
        for edge in _EDGE.finditer(self._text):
            if (word := f"{edge[1]}:{edge[2]}".upper()) not in expected:
                line = len(self._text[: edge.start()].splitlines()) + 1
                raise ToolError(f"The calendar is damaged: {word} is out of place on line {line}.")
            expected = {"BEGIN:VEVENT", "END:VCALENDAR"}
            if word == "BEGIN:VEVENT":
                begin, expected = edge.start(), {"END:VEVENT"}
            elif word == "END:VEVENT":
                self._frame.append(self._text[after:begin])
                self._index(begin, after := edge.end())
            elif word == "END:VCALENDAR":
                self._end, expected = edge.start(), {"BEGIN:VCALENDAR"}
        if expected != {"BEGIN:VCALENDAR"} or not hasattr(self, "_end"):
            raise ToolError("The calendar is cut short, or is no iCalendar (.ics) text.")
        self._frame.append(self._text[after:])

    def _index(self, begin: int, end: int) -> None:
        block = _unfolded(self._text[begin:end])
        own = re.sub(r"(?ims)^BEGIN:VALARM.*?^END:VALARM", "", block)  # alarms have a UID too
        facts = {name.upper(): rest.strip() for name, rest in _KEY_LINE.findall(own)}
        id = " ".join(facts.get("UID", "").partition(":")[2].split())
        version = id, facts.get("SEQUENCE", ":0")
        is_twin = "RECURRENCE-ID" not in facts and self._seen.setdefault(version, block) != block
        if is_twin or not id:  # files made by hand repeat a UID, or have none
            id = f"{id}~{hashlib.sha256(block.encode()).hexdigest()[:8]}"
        self._spans[id].append((begin, end))
        self._days.pop(id, None)
        if _SHORT.fullmatch(facts.get("DURATION", "")):  # `near` leaves room for it
            del facts["DURATION"]
        if len(self._spans[id]) == 1 and facts.keys() <= {"UID", "SEQUENCE", "DTSTART", "DTEND"}:
            start = facts.get("DTSTART", "")
            days = [text.rpartition(":")[2][:8] for text in (start, facts.get("DTEND", start))]
            if all(len(day) == 8 and day.isdecimal() for day in days):
                self._days[id] = min(days), max(days)

    def __contains__(self, id: str) -> bool:
        return id in self._spans

    def near(self, start: date, end: date) -> Iterator[str]:
        """The ids of the events that may fall in this period, in any time zone."""
        first, last = f"{start - timedelta(4):%Y%m%d}", f"{end + timedelta(2):%Y%m%d}"
        for id in self._spans:
            if not (days := self._days.get(id)) or (days[0] <= last and days[1] >= first):
                yield id

    @cached_property
    def _settings(self) -> icalendar.Calendar:
        """Parsing this also teaches icalendar the text's own time zones."""
        frame = _unfolded("".join(self._frame))
        zones = re.findall(r"(?ims)^BEGIN:VTIMEZONE.*?^END:VTIMEZONE|^X-WR-TIMEZONE[^\n]*", frame)
        return icalendar.Calendar.from_ical("\n".join(["BEGIN:VCALENDAR", *zones, "END:VCALENDAR"]))

    def events(self, id: str, strict: bool = False) -> list[Event]:
        """An event and its changed occurrences. Raises `ValueError` if a time is in doubt.

        With `strict`, so does any line that would be lost in writing them back.
        """
        series = icalendar.Calendar(self._settings)
        for begin, end in self._spans.get(id, ()):
            event: Any = Event.from_ical(_unfolded(self._text[begin:end]))
            for name, problem in event.errors:
                if strict or name is None or name.upper() in _TIMES:
                    raise ValueError(f"{name or 'a line'}: {one_line(problem, 120)}")
            for value in (event.get("DTSTART"), event.get("DTEND", event.get("DTSTART"))):
                if value is None or isinstance(value, list):
                    raise ValueError("it needs exactly one start")
                zone = value.params.get("TZID")
                if zone and isinstance(value.dt, datetime) and not value.dt.tzinfo:
                    raise ValueError(f"its time zone {one_line(zone, 60)!r} is unknown")
            self._use_own_zones(event)
            series.add_component(event)
        return list(x_wr_timezone.to_standard(series).subcomponents)

    def _use_own_zones(self, event: Event) -> None:
        """icalendar keeps the first zone of each name, and Outlook gives many the same name."""
        for value in (value for name in _TIMES for value in every(event, name)):
            for one in getattr(value, "dts", [value]):
                time, name = getattr(one, "dt", None), value.params.get("TZID")
                if name and isinstance(time, datetime) and not isinstance(time.tzinfo, ZoneInfo):
                    one.dt = time.replace(tzinfo=self._zones.get(name, time.tzinfo))

    @cached_property
    def _zones(self) -> dict[str, tzinfo]:
        return {zone.tz_name: zone.to_tz(lookup_tzid=False) for zone in self._settings.timezones}

    def title(self, id: str) -> str:
        begin, end = self._spans[id][0]
        found = re.search(r"(?im)^SUMMARY[^:\n]*:(.*)", _unfolded(self._text[begin:end]))
        return one_line(found[1], 80) if found else id

    def replaced(self, id: str, events: Sequence[Event]) -> str:
        """The text with `events` in place of those that have this id."""
        for event in events:
            for name in ("SUMMARY", "LOCATION", "DESCRIPTION"):
                if isinstance(text := event.get(name), icalendar.vText):
                    event[name] = _Text(text, params=text.params)
        added = icalendar.Calendar()
        added.subcomponents = [*self._settings.timezones, *events]
        known = len(self._settings.timezones)
        zones = [icalendar.Timezone.from_tzid(zone) for zone in sorted(added.get_missing_tzids())]
        new = "".join(part.to_ical().decode() for part in [*zones, *added.subcomponents[known:]])
        pieces, after = [], 0
        for begin, end in self._spans.get(id) or [(self._end, self._end)]:
            pieces += [self._text[after:begin], new.replace("\r\n", newline(self._text))]
            after, new = end, ""
        return "".join([*pieces, self._text[after:]])


def listing(texts: list[str], start: datetime, end: datetime, zone: tzinfo, word: str) -> list[str]:
    """The events of a period that hold `word`, as a model reads them."""
    found, problems = [], []
    for document in map(Document, texts):
        for id in document.near(start, end):
            try:
                series = Series(document.events(id), zone)
                for one in occurrences(series.events, start, end):
                    entry = series.entry(id, one)
                    if folded(word) in folded(f"{entry} {one.get('DESCRIPTION', '')}"):
                        found.append((instant(one.start, zone), entry))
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


def _unfolded(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = re.sub(r"\n+[ \t]", "", text).split("\n")
    return "".join(f"{line.rstrip()}\n" for line in lines if line)
