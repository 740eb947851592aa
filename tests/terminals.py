"""The command in a real pseudo-terminal, with an emulator that shows what a person would see."""

import os
import sys
import time
from contextlib import suppress

import pexpect
import pyte


class Terminal:
    def __init__(self, *arguments, rows=200):
        command = ["-m", "journeyman", *map(str, arguments)]
        env = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1", "PROMPT_TOOLKIT_NO_CPR": "1"}
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
        self.process = pexpect.spawn(
            sys.executable, command, env=env, encoding="utf-8", dimensions=(rows, 120)
        )
        self.process.delaybeforesend = None
        self.screen, self.raw = pyte.Screen(120, rows), ""
        self._stream = pyte.Stream(self.screen)

    @property
    def lines(self):
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return [
            "".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip() for row in rows
        ]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    def until(self, is_met):
        deadline = time.monotonic() + 60
        while not is_met():
            assert time.monotonic() < deadline, self.text
            with suppress(pexpect.TIMEOUT):
                try:
                    self.raw += (data := self.process.read_nonblocking(1 << 16, 1))
                except pexpect.EOF:
                    raise AssertionError(f"The command ended:\n{self.text}") from None
                self._stream.feed(data)

    def see(self, text):
        self.until(lambda: text in self.text)

    def answer(self, question, keys):
        """Type once the cursor is on an unanswered `question`."""
        self.until(lambda: self.lines[self.screen.cursor.y].endswith(question))
        self.process.send(keys)

    def say(self, line, expected):
        self.answer("›", f"{line}\r")
        self.see(expected)

    def end(self):
        """Wait for the exit status."""
        self._stream.feed(self.process.read())
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.close(force=True)
