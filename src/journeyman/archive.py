"""Copies of a conversation: exported, imported and forked."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from journeyman.errors import JournalError, UsageError
from journeyman.events import (
    Answered,
    AnyRecorded,
    Asked,
    Prompted,
    Recorded,
    RunPaused,
    RunStarted,
)
from journeyman.log import Log
from journeyman.store import FORMAT


class _Header(msgspec.Struct):
    journeyman_journal: int
    events: int


def dump(events: Sequence[Recorded]) -> bytes:
    return msgspec.json.Encoder().encode_lines([_Header(FORMAT, len(events)), *events])


def load(exported: bytes | str) -> list[Recorded]:
    events: list[Recorded] = []
    decode, log, place = msgspec.json.Decoder(AnyRecorded).decode, Log(), "its first line"
    try:
        text = exported if isinstance(exported, str) else exported.decode("utf-8-sig")
        (_, first), *lines = [(n, x) for n, x in enumerate(text.split("\n"), 1) if x.strip()]
        header = msgspec.json.decode(first, type=_Header)
        if header.journeyman_journal > FORMAT:
            raise JournalError("The export has a newer format. Upgrade Journeyman.")
        for number, line in lines:
            place = f"line {number}"
            events.append(log.apply(event := decode(line)) and event)
            if not log.started or event.run != log.started.run:
                raise ValueError("the event belongs to no run that has started")
    except (ValueError, LookupError, RecursionError) as error:
        raise JournalError(f"This is no export of a journal; see {place}: {error}.") from None
    # With its last lines lost, a write that was done would look as if it had not begun.
    if not events or len(events) != header.events:
        raise JournalError(
            f"The export is not whole: it has {len(events)} of {header.events} events."
        )
    return events


def fork(
    events: Sequence[Recorded], at: int | None, conversation: str | None, new_id: Callable[[], str]
) -> list[Recorded]:
    """The events up to position `at` of the last run, under new ids."""
    first = max(n for n, event in enumerate(events) if isinstance(event, RunStarted))
    size = len(events) - first
    if at is not None and not -size <= at < size:
        raise UsageError(f"The run has events 0 to {size - 1}, and no event {at}.")
    end = len(events) if at is None else first + at % size + 1
    if end == first + 1 < len(events) and isinstance(events[end], Prompted):
        end += 1  # a run and its prompt are recorded together
    # An approval serves once, so the copy has to ask again for whatever it has not used.
    log = Log(events[:end])
    attempts = [one for state in log.scopes.values() for one in state.attempts.values()]
    unused = {one.pending.id for one in attempts if one.pending}
    ids: defaultdict[str, str] = defaultdict(new_id)
    conversation = conversation or new_id()
    copies: list[Recorded] = []
    for event in events[:end]:
        if isinstance(event, RunStarted):
            event = replace(event, conversation=conversation)
        elif (
            (isinstance(event, Asked) and event.pending.id in unused)
            or (isinstance(event, Answered) and event.pending_id in unused)
            or isinstance(event, RunPaused)
        ):
            continue
        copies.append(replace(event, run=ids[event.run]))
    return copies
