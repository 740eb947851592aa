"""A run as its client sees it unfold, from any point on and with nothing repeated or missed.

The journal is the truth, and live text only runs ahead of it. Nothing is queued for a reader, so
one that is slow gets its text in larger pieces.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from journeyman import events as e
from journeyman.errors import UsageError
from journeyman.log import Log
from journeyman.messages import Assistant
from journeyman.server.runner import Progress

Numbered: TypeAlias = tuple[str, e.Event]
# No instructions, reasoning, recalled facts or scratchpads: those take the right to trace.
_SHOWN: tuple[type[e.Recorded], ...] = (
    *e.STATUS_AFTER,
    e.ToolStarted,
    e.ToolFinished,
    e.StepStarted,
    e.Planned,
    e.TaskChanged,
    e.HandedOff,
    e.Answered,
)


class Follower:
    """An event's id is the position in the log, then the length and checksum of the text after."""

    def __init__(
        self,
        run_id: str,
        after: str | None,
        streams: Callable[[e.RunStarted], bool],
        outward: Callable[[e.Recorded], e.Recorded],
    ) -> None:
        if not (place := re.fullmatch(r"(\d{1,10})-(\d{1,10})-(\d{1,10})", after or "0-0-0")):
            raise UsageError("Last-Event-ID is not the id of an event of this server.")
        self._sent, self._chars, self._checksum = map(int, place.groups())
        self.run_id, self._streams, self._outward = run_id, streams, outward
        self._has_text, self._replied, self._said = False, 0, ""
        self.log, self.position = Log(), 0

    @property
    def is_over(self) -> bool:
        return bool(self.log.started) and not is_active(self.log)

    def take(self, events: Sequence[e.Recorded]) -> Iterator[Numbered]:
        """What to show of the log's next events."""
        for event in events:
            self.position += 1
            if event.run != self.run_id:
                continue
            event = self.log.apply(self._outward(event))
            if isinstance(event, e.RunStarted):
                self._has_text = self._streams(event)
            is_text = self._has_text and not event.scope
            if is_text and isinstance(event, e.ModelReplied):
                self._replied = self.position
                if self.position > self._sent:
                    yield from self._say(event.message.text)
                    self._chars = self._checksum = 0
                    said = Assistant(event.message.text, event.message.calls)
                    yield self._passed(replace(event, message=said))
            elif self.position > self._sent and (
                (isinstance(event, _SHOWN) and "~" not in event.scope)
                or (is_text and isinstance(event, e.AnswerRejected))
            ):
                yield self._passed(event)

    def ahead(self, progress: Progress) -> Iterator[Numbered]:
        """The new part of a reply that the journal does not have yet."""
        is_current = self._has_text and progress.saved >= self._replied and not self.is_over
        if is_current and len(progress.text) > self._chars:
            yield from self._say(progress.text)

    def _say(self, text: str) -> Iterator[Numbered]:
        # This is quicker to tell than a checksum, which is left for a client that comes back.
        is_same = len(self._said) == self._chars and text.startswith(self._said)
        self._said = text
        if self._chars and not is_same and _checksum(text[: self._chars]) != self._checksum:
            self._chars = self._checksum = 0
            yield self._numbered(e.ReplyDiscarded("The model was asked again."))
        if more := text[self._chars :]:
            self._chars, self._checksum = len(text), _checksum(more, self._checksum)
            yield self._numbered(e.TextDelta(more))

    def _passed(self, event: e.Recorded) -> Numbered:
        self._sent = self.position
        return self._numbered(event)

    def _numbered(self, event: e.Event) -> Numbered:
        return f"{self._sent}-{self._chars}-{self._checksum}", event


def is_active(log: Log) -> bool:
    return log.status == "running" or (log.status == "paused" and log.answered)


def _checksum(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="replace"), before)
