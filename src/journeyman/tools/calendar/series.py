"""An event with its repetitions, as a model sees and changes it."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from icalendar import Event, vCalAddress

from journeyman.errors import ToolError
from journeyman.tools.addresses import mailbox
from journeyman.tools.calendar import times
from journeyman.tools.calendar.times import every, instant, local
from journeyman.tools.clock import time_zone
from journeyman.tools.toolbox import one_line

_NO_ADDRESS = "invalid:nomail"  # how calendar programs mark a participant who has only a name


@dataclass
class Details:
    """What to set. `None` leaves a detail as it is, and an empty value removes it."""

    title: str | None
    start: str | None
    end: str | None
    zone: str | None
    participants: list[str] | None
    location: str | None
    description: str | None
    repeat: str | None


class Series:
    """`events` are the event itself and then its changed occurrences. Most have only the first."""

    def __init__(self, events: list[Event], zone: tzinfo, organizer: str | None = None) -> None:
        self.events = sorted(events, key=lambda e: ("RECURRENCE-ID" in e, -e.sequence))
        self._zone, self._organizer = zone, organizer

    @property
    def repeats(self) -> bool:
        return any(name in e for e in self.events for name in ("RRULE", "RDATE", "RECURRENCE-ID"))

    def when(self, event: Event) -> str:
        """The time of `event`, which is the series or one occurrence."""
        rules = "".join(f", repeats {rule.to_ical().decode()}" for rule in every(event, "RRULE"))
        return f"{times.span(event, self._zone)} ({self._zone}){rules}"

    def entry(self, id: str, event: Event) -> str:
        def text(name: str, limit: int = 200) -> str:
            return one_line(" ".join(map(str, every(event, name))), limit)

        first, people = self.events[0], [_name(one) for one in every(event, "ATTENDEE")]
        rules = " ".join(rule.to_ical().decode() for rule in every(first, "RRULE")) or "irregularly"
        since = f"{local(first.start, self._zone):%Y-%m-%d}"
        facts = {
            "id": id,
            "repeats": self.repeats and f"{rules} from {since}",
            "status": text("STATUS").upper() == "TENTATIVE" and "tentative",
            "location": text("LOCATION"),
            "participants": ", ".join(people[:30])
            + f" and {len(people) - 30} more" * bool(people[30:]),
            "description": text("DESCRIPTION", 1000),
        }
        lines = [f"  {name}: {value}" for name, value in facts.items() if value]
        return "\n".join([f"{times.span(event, self._zone)}: {text('SUMMARY')}", *lines])

    def begin(self, id: str, details: Details) -> None:
        self.events = [Event({"UID": id})]
        self.change(details, "all")

    def change(self, details: Details, occurrence: str | None) -> Event:
        if one := self._pick(occurrence):
            if details.repeat is not None:
                raise ToolError('One occurrence cannot repeat. Give occurrence="all".')
            self._drop(one)
            self.events.append(one)
        event = one or self.events[0]
        self._reschedule(event, details)
        for changed in [one] if one else self.events:
            self._describe(changed, details)
            _stamp(changed)
        return event

    def cancel(self, occurrence: str | None) -> str:
        one = self._pick(occurrence)
        when = self.when(one or self.events[0])
        if one:
            self._drop(one)
            for event in self.events:
                if "RECURRENCE-ID" not in event:
                    event.add("EXDATE", _slot(one))
                    _stamp(event)
        else:
            self.events = []
        return when

    def _pick(self, occurrence: str | None) -> Event | None:
        """The occurrence that is meant, or `None` for the whole."""
        word = (occurrence or "").strip().lower()
        if word == "all" or not (word or self.repeats):
            return None
        if not occurrence:
            raise ToolError('This event repeats. Give occurrence: the date of one, or "all".')
        wanted = times.moment(occurrence, self._zone)
        begin = local(wanted, self._zone)
        end = begin + (timedelta(minutes=1) if isinstance(wanted, datetime) else timedelta(1))
        around = times.occurrences(self.events, begin, end)
        found = [one for one in around if begin <= instant(one.start, self._zone) < end]
        if len(found) != 1:
            problem = "more than once, so give the time too" if found else "at no time"
            raise ToolError(f"On {occurrence} this event starts {problem}. See list_events.")
        if any("RANGE" in id.params for e in self.events for id in every(e, "RECURRENCE-ID")):
            raise ToolError("This series was split, so only a calendar program can change a part.")
        return found[0] if self.repeats else None

    def _drop(self, one: Event) -> None:
        def slot(event: Event) -> datetime | None:
            return instant(_slot(event), self._zone) if "RECURRENCE-ID" in event else None

        self.events = [event for event in self.events if slot(event) != slot(one)]

    def _reschedule(self, event: Event, details: Details) -> None:
        if details.zone and not (details.start or details.end):
            raise ToolError("timezone says how to read start and end, so give one of them too.")
        before, length = (event.start, event.duration) if "DTSTART" in event else (None, None)
        if details.start or details.end or not before:
            start, end = self._new_times(event, details)
            _put(event, "DURATION", None)
            _put(event, "DTSTART", start)
            _put(event, "DTEND", end)
        repeat = details.repeat
        if repeat is None and before and before != event.start and "RRULE" in event:
            repeat = self._same_rule(event, before)
        if repeat is not None:
            is_off = repeat.strip().lower() in ("", "never", "none")
            rule = None if is_off else times.repetition(repeat, event.start, self._zone)
            _put(event, "RRULE", rule)
            if is_off:
                _put(event, "RDATE", None)
                self.events = [event]
        if before and "RECURRENCE-ID" not in event and (repeat or details.start or details.end):
            self._carry_exceptions(event, before, length)

    def _new_times(self, event: Event, details: Details) -> tuple[date, date]:
        zone = time_zone(details.zone) if details.zone else self._zone
        old = event.start if "DTSTART" in event else None
        start = times.moment(details.start or "", zone) if details.start or not old else old
        timed = isinstance(start, datetime)
        if isinstance(start, datetime) and isinstance(old, datetime) and not details.zone:
            kept = start.astimezone(old.tzinfo) if old.tzinfo and "RRULE" in event else start
            start = start if kept.fold else kept  # a series follows the summer time of its own zone
        if details.end:
            end = times.moment(details.end, zone)
            if isinstance(end, datetime) != timed:
                raise ToolError("Give start and end both as dates, or both with a time.")
            end += timedelta(0 if timed else 1)
        elif not isinstance(start, datetime):
            was_all_day = old and not isinstance(old, datetime)
            end = start + (event.duration if was_all_day else timedelta(1))
        else:
            length = timedelta(hours=1)
            if isinstance(old, datetime):
                length = instant(event.end, self._zone) - instant(old, self._zone)
            end = times.moment((instant(start, zone) + length).isoformat(), start.tzinfo or zone)
        if details.end and instant(end, self._zone) <= instant(start, self._zone):
            raise ToolError("The end must come after the start.")
        if isinstance(start, datetime) and not start.tzinfo:
            start = local(start, self._zone)
        return start, end

    def _same_rule(self, event: Event, before: date) -> str:
        """The rule, ending on the same day although the time of day has changed."""
        rule = every(event, "RRULE")[0]
        if isinstance(last := rule.get("UNTIL", [None])[0], datetime):
            own = getattr(before, "tzinfo", None) or self._zone
            last = local(last, own)
            rule["UNTIL"] = [last.date() - timedelta(last.time() < local(before, own).time())]
        return str(rule.to_ical().decode())

    def _carry_exceptions(self, event: Event, before: date, length: timedelta | None) -> None:
        """Occurrences are known by their time, so a cancelled one would otherwise come back."""
        start, own = event.start, getattr(before, "tzinfo", None) or self._zone
        new = getattr(start, "tzinfo", None) or self._zone
        shift = local(before, new).date() - local(before, own).date()

        def moved(value: date) -> date:
            day = local(value, own).date() + (shift if isinstance(value, datetime) else timedelta())
            return datetime.combine(day, start.timetz()) if isinstance(start, datetime) else day

        skipped = [moved(one.dt) for group in every(event, "EXDATE") for one in group.dts]
        _put(event, "EXDATE", None)
        for other in self.events[1:]:
            if "RECURRENCE-ID" not in other:
                continue
            was = _slot(other)
            begin = local(slot := moved(was), self._zone)
            if not times.occurrences([event], begin, begin + timedelta(seconds=1)):
                raise ToolError(
                    f"The occurrence of {was:%Y-%m-%d} was changed by itself, and the new series "
                    "has no place for it. Cancel that occurrence first."
                )
            _put(other, "RECURRENCE-ID", slot)
            if (other.start, other.duration) == (was, length):  # it only had other details
                _put(other, "DURATION", None)
                _put(other, "DTSTART", slot)
                _put(other, "DTEND", slot + event.duration)
        _put(event, "EXDATE", skipped or None)

    def _describe(self, event: Event, details: Details) -> None:
        if details.title is not None and not details.title.strip():
            raise ToolError("An event needs a title.")
        texts = details.title, details.location, details.description
        for name, text in zip(("SUMMARY", "LOCATION", "DESCRIPTION"), texts, strict=True):
            if text is not None:
                _put(event, name, re.sub(r"[\0-\10\13-\37\177\ufffe\uffff]", "", text).strip())
        if details.participants is not None:
            known = {_identity(one): one for one in every(event, "ATTENDEE")}
            wanted = {_identity(one): one for one in map(_participant, details.participants)}
            _put(event, "ATTENDEE", None)
            for identity, one in wanted.items():
                event.add("ATTENDEE", known.get(identity, one))  # which keeps their answer
            if wanted and self._organizer and "ORGANIZER" not in event:
                event.add("ORGANIZER", _participant(self._organizer))


def _slot(event: Event) -> date:
    """The start that an occurrence has by the rule of its series."""
    slot: date = every(event, "RECURRENCE-ID")[0].dt
    return slot


def _put(event: Event, name: str, value: Any) -> None:
    event.pop(name, None)
    if value:
        event.add(name, value)


def _stamp(event: Event) -> None:
    event["SEQUENCE"] = event.sequence + ("DTSTAMP" in event)
    _put(event, "DTSTAMP", datetime.now(UTC).replace(microsecond=0))


def _participant(text: str) -> vCalAddress:
    name, address = mailbox(text) if "@" in text else (text, "")
    name = one_line("".join(letter if letter.isprintable() else " " for letter in name))
    if not (name or address):
        raise ToolError("Give each participant as a name, an address or Name <address>.")
    person = vCalAddress(f"mailto:{address}" if address else _NO_ADDRESS)
    person.params.update({"CN": name} if name else {})
    return person


def _identity(person: vCalAddress) -> str:
    return (person if "@" in person else _name(person)).lower()


def _name(person: vCalAddress) -> str:
    name = one_line(person.params.get("CN"))
    address = one_line(re.sub("(?i)^mailto:", "", person)) if "@" in person else ""
    return f"{name} <{address}>" if name and address and name != address else name or address
