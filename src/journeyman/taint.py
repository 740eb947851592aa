"""Whether a stranger's words have entered a conversation, and which URLs are still safe."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from journeyman.messages import Json, Message, ToolResult, User

_URL = re.compile(r"""https?://[^\s<>"\\`]+""")
_PLAIN_URL = re.compile(r"https?://[\w.-]+(:\d+)?([/?#][^\s\\]*)?", re.ASCII)


class Taint:
    def __init__(self) -> None:
        self.source: str | None = None
        self._urls: set[str] = set()
        self._unread: list[tuple[str, object]] = []  # searched for URLs only if that is needed

    def take_message(self, message: Message, by_user: bool) -> None:
        if isinstance(message, ToolResult):
            self.take_result(message, None, links=False)
        elif isinstance(message, User) and message.untrusted:
            self.source = self.source or "a message in the history"
        elif isinstance(message, User) and (by_user or not self.source):
            self._note(message.text, None)

    def take_result(self, result: ToolResult, arguments: Json | None, links: bool) -> None:
        # A misled model could have a tool that computes spell out a URL with private data in it.
        if not result.error and (links or not self.source):
            self._note(result.text, arguments if self.source else None)
        if result.untrusted:
            self.source = self.source or f"the result of {result.name}"

    def _note(self, text: str, arguments: Json | None) -> None:
        if "://" in text:
            self._unread.append((text, arguments))

    def is_safe_url(self, value: object, allowed_hosts: Collection[str]) -> bool:
        """Whether fetching `value` can tell a stranger nothing that the model chose to say."""
        if not isinstance(value, str):
            return False
        while self._unread:
            text, arguments = self._unread.pop()
            chosen = str(arguments).lower()
            for url in _URL.findall(text):
                forms = {url, url.rstrip(".,;:!?')]*"), url.partition(")")[0]}
                if not any(form.partition("://")[2].lower() in chosen for form in forms):
                    self._urls |= forms  # it is no mere echo of what the model passed in
        if value in self._urls:
            return True
        hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        return bool(_PLAIN_URL.fullmatch(value)) and urlsplit(value).hostname in hosts
