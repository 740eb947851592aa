"""One turn of the chat on the screen. What is finished scrolls up, and the rest is redrawn."""

import time
from typing import Any

import pydantic_core
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from journeyman import events as e
from journeyman.cli.ask import output_text, progress, task_line
from journeyman.display import one_line, safe
from journeyman.run import Run
from journeyman.stream import Stream

# Read as HTML or as a reference, `List<String>` and `[1]: source` would vanish.
_PARSER = MarkdownIt("js-default").disable("reference")


class Screen:
    def __init__(self, is_typed: bool, animated: bool) -> None:
        self._console, self._is_typed, self._animated = Console(), is_typed, animated
        self._spinner = Spinner("dots", style="cyan")
        self._text = self._thought = ""
        self._running: dict[tuple[str, str], str] = {}
        self._plan: dict[str, e.Task] = {}
        self._next_cut, self._spoke, self._after_note = 0.0, False, False
        self._live = Live(
            console=self._console,
            get_renderable=self._unfinished,
            transient=True,
            refresh_per_second=12,
        )

    async def show(self, stream: Stream[Any]) -> Run[Any]:
        self._running.clear()
        if self._animated and self._console.is_interactive:
            self._live.start(refresh=True)
        try:
            async for event in stream:
                self._take(event)
        finally:
            self._flush()
            self._live.stop()
        return stream.run

    def _take(self, event: e.Event) -> None:
        match event:
            case e.TextDelta(scope="") if not self._is_typed:
                self._text, self._thought = self._text + event.text, ""
                if "\n" in self._text and time.monotonic() > self._next_cut:
                    self._cut()
            case e.ReasoningDelta():
                self._thought = (self._thought + event.text)[-2000:]
            case e.ModelReplied(scope=""):
                self._flush()
                if self._is_typed and event.message.calls:
                    self._note(one_line(event.message.text))
            case e.RunFinished(output=output) if self._is_typed or not self._spoke:
                text = output_text(output)
                as_json = pydantic_core.to_json(output, indent=2, fallback=str).decode()
                self._print(f"````json\n{as_json}\n````" if text is None else text)
            case e.ReplyDiscarded(scope=""):
                self._text = ""
            case e.ToolStarted():
                self._running[event.scope, event.call_id] = event.name
            case e.ToolFinished():
                self._running.pop((event.scope, event.result.call_id), None)
            case e.Planned():
                self._plan = {task.name: task for task in event.tasks}
            case e.TaskChanged() if task := self._plan.get(event.name):
                self._plan = self._plan | {event.name: replace(task, status=event.status)}
        if line := progress(event):
            self._flush()
            indent = "  " * (event.scope.count("#"))
            self._note(indent + line, "red" if line.startswith("✗") else "dim")

    def _note(self, text: str, style: str = "dim") -> None:
        if text:
            self._after_note = True
            self._console.print(Text(safe(text), style), no_wrap=True, overflow="ellipsis")

    def _cut(self) -> None:
        """Print all blocks but the last, which may still change."""
        began = time.monotonic()
        *lines, _ = self._text.replace("\r\n", "\n").replace("\r", "\\r").split("\n")
        tokens = _PARSER.parse("\n".join(lines))
        starts = [one.map[0] for one in tokens if one.level == 0 and one.map]
        if starts[1:]:
            self._text = self._text.split("\n", starts[-1])[-1]
            self._print("\n".join(lines[: starts[-1]]))
        now = time.monotonic()
        self._next_cut = now + max(0.05, 5 * (now - began))  # a long block is parsed seldom

    def _flush(self) -> None:
        text, thought, self._text, self._thought = self._text, self._thought, "", ""
        self._note(one_line(thought[-200:]), "dim italic")
        if text.strip():
            self._print(text)

    def _print(self, text: str) -> None:
        gap: list[list[Segment]] = [[]] * self._after_note
        self._spoke, self._after_note = True, False
        if self._live.is_started:
            self._live.refresh()  # or the text would show twice for a moment
        self._console.print(SegmentLines([*gap, *self._rendered(text), []], new_lines=True))

    def _rendered(self, text: str) -> list[list[Segment]]:
        markdown = Markdown("", "ansi_dark", "default", hyperlinks=False)  # a link shows its URL
        markdown.parsed = _PARSER.parse(safe(text))
        for token in (child for one in markdown.parsed for child in one.children or ()):
            token.content = safe(token.content)  # an entity or a URL may spell a control code
            token.type = "hardbreak" if token.type == "softbreak" else token.type
        for token in markdown.parsed:
            token.tag = "h2" if token.tag == "h1" else token.tag  # which is not centred
        lines = self._console.render_lines(markdown, pad=False)
        while lines and not Segment.get_line_length(lines[0]):
            del lines[0]
        return lines

    def _unfinished(self) -> RenderableType:
        """This runs in the thread that redraws, so it only reads."""
        text, room = self._text, max(self._console.height - 3, 1)
        if len(text) > 8000:  # its start says what kind of block it is, and is out of sight
            text = text[:1000] + text[-7000:]
        lines = self._rendered(text)
        for words, style, most in (
            (one_line(self._thought, None), "dim italic", 4),
            ("\n".join(map(task_line, self._plan.values())), "cyan", 12),
        ):
            if words:
                lines += self._console.render_lines(Text(safe(words), style), pad=False)[-most:]
        doing = ", ".join(list(self._running.values())) or ("writing" if text else "thinking")
        self._spinner.text = Text(f"{one_line(safe(doing), 50)} · Ctrl-C stops", "dim")
        return Group(SegmentLines(lines[-room:], new_lines=True), self._spinner)
