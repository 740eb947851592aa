"""Hears one reply as it streams: shows its text, and starts the reads that may start."""

from collections.abc import Callable

from journeyman import events as e
from journeyman.effects import Runner
from journeyman.gates import may_start_early
from journeyman.messages import Call
from journeyman.output import Output
from journeyman.scope import Scope


class Turn:
    """A `Listener`. While it is `held`, because guards have yet to pass, it shows nothing."""

    def __init__(self, scope: Scope, runner: Runner, output: Output, held: bool) -> None:
        self._scope, self._runner, self._output = scope, runner, output
        self._held: list[e.Event] | None = [] if held else None
        self._show: Callable[[e.Event], None] = (
            scope.show if self._held is None else self._held.append
        )
        feed = scope.driver.feed
        self._is_parsed = bool(output.schema and feed and feed.wants_partial_output)
        self.tools_may_start = False
        self._reset()

    def _reset(self) -> None:
        self._heard = self._spoke = self._after_write = False
        self._parts: list[str] = []
        self._size = self._parsed_at = 0
        self._partial: object = None
        self._ids: set[str] = set()

    def text(self, delta: str) -> None:
        self._heard = self._spoke = True
        self._show(e.TextDelta(delta))
        if self._is_parsed:
            self._parts.append(delta)
            self._size += len(delta)
            if self._size > self._parsed_at * 1.03:  # parsing at every delta would be quadratic
                self._show_partial()

    def _show_partial(self) -> None:
        self._parsed_at = self._size
        value = self._output.partial("".join(self._parts))
        if value not in (None, {}, self._partial):
            self._partial = value
            self._show(e.PartialOutput(value))

    def reasoning(self, delta: str) -> None:
        self._heard = True
        self._show(e.ReasoningDelta(delta))

    def call(self, call: Call) -> None:
        call = self._scope.state.well_named(call, self._ids)
        tool = self._runner.tools.get(call.name)
        self._after_write |= bool(tool and tool.effect != "read")
        if self.tools_may_start and not self._after_write and may_start_early(tool):
            self._runner.start_early(call)

    def discard(self, reason: str) -> None:
        self._runner.drop_early()
        if self._held:
            self._held.clear()
        elif self._heard:
            self._show(e.ReplyDiscarded(reason))
        self._reset()

    def end(self, text: str) -> None:
        """The reply is whole. Middleware may have made it up, in which case nothing streamed."""
        if text and not self._spoke:
            self.text(text)
        if self._size > self._parsed_at:
            self._show_partial()

    def release(self) -> None:
        held, self._held, self._show = self._held, None, self._scope.show
        for event in held or ():
            self._show(event)
