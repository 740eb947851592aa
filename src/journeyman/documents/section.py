"""What every reader gives, or raises."""

from msgspec import Struct

from journeyman.errors import JourneymanError
from journeyman.messages import Json

MAX_CHARACTERS = 200_000_000
MAX_PASSAGES = 250_000
TOO_LONG = f"it has more than {MAX_PASSAGES:,} passages; split it"


class Unreadable(JourneymanError):
    """A document is damaged, encrypted, scanned or too large. The message starts with "it"."""


class Section(Struct, frozen=True):
    """A stretch of a document. `place` has its heading, page, sheet, row or record."""

    text: str
    place: Json = {}
    fields: Json = {}  # a row's or a record's values, for filters
    unread: bool = False  # it stands for a scanned page, and has no text
