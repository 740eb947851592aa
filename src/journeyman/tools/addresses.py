"""Mail addresses as a model or a user writes them."""

import re

import idna

from journeyman.errors import ToolError

# No % or !, by which some servers pass mail on to another domain.
_ADDRESS = r"[A-Za-z0-9#$&'*+/=?^_`{|}~.-]{1,64}@[\w.-]{1,253}"
_MAILBOX = re.compile(rf"(?:mailto:)?({_ADDRESS})|([^<>@]{{0,200}})<({_ADDRESS})>")


def mailbox(text: str) -> tuple[str, str]:
    """The name and the address. Nothing is guessed, so the address that a person saw is used."""
    if (match := _MAILBOX.fullmatch(text.strip())) and text.strip().isprintable():
        user, _, domain = (match[1] or match[3]).partition("@")
        try:
            if "=?" not in user:  # some mail programs would decode it into another address
                domain = idna.encode(domain, uts46=True).decode()  # the built-in codec makes ß ss
                return (match[2] or "").strip(' "'), f"{user}@{domain}"
        except UnicodeError:
            pass
    raise ToolError(
        f"{text[:100]!r} is not one mail address, such as ana@example.com or "
        "Ana Silva <ana@example.com>."
    )
