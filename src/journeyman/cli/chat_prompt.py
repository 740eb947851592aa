"""The line editor of the chat."""

import re
from pathlib import Path

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import ConditionalCompleter, WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings


def prompt(history: Path, commands: dict[str, str]) -> PromptSession[str]:
    history.parent.mkdir(parents=True, exist_ok=True)
    history.touch(0o600)
    keys = KeyBindings()
    for chord in (["escape", "enter"], ["c-j"]):
        keys.add(*chord)(lambda event: event.current_buffer.insert_text("\n"))
    is_command = Condition(lambda: bool(re.fullmatch(r"/\w*", session.default_buffer.text)))
    words = WordCompleter(list(commands), meta_dict=commands, sentence=True)
    session: PromptSession[str] = PromptSession(
        [("bold ansicyan", "› ")],
        prompt_continuation="  ",
        history=FileHistory(history),
        key_bindings=keys,
        completer=ConditionalCompleter(words, is_command),
        reserve_space_for_menu=3,
        interrupt_exception=click.Abort,
    )
    return session
