"""Keeps a leading <think> block out of the answer, however the stream cuts it."""

from journeyman.model import Listener

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>"}


class TextSorter:
    """Collects a reply's text and reasoning, and passes them on to the listener."""

    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._held = ""  # what may yet turn out to be a tag
        self._closing: str | None = None
        self._answering = False

    def reasoning(self, delta: str) -> None:
        if delta:
            self._reasoning.append(delta)
            if self._listener:
                self._listener.reasoning(delta)

    def text(self, delta: str) -> None:
        if not self._answering:
            delta = self._past_thoughts(self._held + delta)
        if delta:
            self._text.append(delta)
            if self._listener:
                self._listener.text(delta)

    def _past_thoughts(self, text: str) -> str:
        if self._closing:
            thought, closed, rest = text.partition(self._closing)
            if not closed:
                safe = max(len(text) - len(self._closing), 0)
                self.reasoning(text[:safe])
                self._held = text[safe:]
                return ""
            self.reasoning(thought)
            self._closing, text = None, rest
        start = text.lstrip()
        for opening, closing in _TAGS.items():
            if start.startswith(opening):
                self._closing = closing
                return self._past_thoughts(start.removeprefix(opening))
        self._answering = not any(opening.startswith(start) for opening in _TAGS)
        self._held = "" if self._answering else text
        return (start if self._reasoning else text) if self._answering else ""

    def finish(self) -> tuple[str, str]:
        """The whole text and the whole reasoning."""
        self._answering = True
        if self._held.strip():
            (self.reasoning if self._closing else self.text)(self._held)
        return "".join(self._text), "".join(self._reasoning)
