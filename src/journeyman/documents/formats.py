"""Which reader takes which kind of file."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from journeyman.documents.html import html_markdown
from journeyman.documents.office import word, workbook
from journeyman.documents.pdf import PICTURE, pdf_pages
from journeyman.documents.prose import by_heading, decoded, pieces, tidy, unfenced
from journeyman.documents.records import records
from journeyman.documents.rows import delimited
from journeyman.documents.section import MAX_CHARACTERS, MAX_PASSAGES, TOO_LONG, Section, Unreadable
from journeyman.errors import JourneymanError, needs_extra

MAX_BYTES = 200 << 20


def _web_page(data: bytes) -> Iterable[Section]:
    from bs4.dammit import EncodingDetector

    text = decoded(data, EncodingDetector.find_declared_encoding(data, is_html=True))
    return by_heading(tidy(html_markdown(text, plain=True)))


def _pdf(data: bytes) -> Iterable[Section]:
    for number, text in enumerate(pdf_pages(data), 1):
        yield Section(text.removesuffix(PICTURE), {"page": number})
        if text.endswith(PICTURE):
            yield Section("", {"page": number}, unread=True)


_READERS: dict[str, Callable[[bytes], Iterable[Section]]] = {
    ".md .markdown .mdx": lambda data: by_heading(decoded(data)),
    ".txt .text .rst": lambda data: [Section(decoded(data))],
    ".html .htm .xhtml": _web_page,
    ".pdf": _pdf,
    ".docx": word,
    ".xlsx .xlsm": workbook,
    ".csv .tsv": lambda data: delimited(unfenced(decoded(data))),
    ".json .jsonl .ndjson": lambda data: records(unfenced(decoded(data))),
}
SUFFIXES = {suffix: reader for names, reader in _READERS.items() for suffix in names.split()}


def read(data: bytes, suffix: str) -> list[Section]:
    """A file's passages, in order. It blocks. Raises `Unreadable`, with the cause."""
    passages: list[Section] = []
    size = 0
    try:
        with needs_extra("knowledge"):
            for section in SUFFIXES[suffix.lower()](data):
                size += len(section.text)
                if size > MAX_CHARACTERS or len(passages) > MAX_PASSAGES:
                    raise Unreadable(TOO_LONG)
                texts = [""] if section.unread else pieces(section.text)
                passages += (replace(section, text=text) for text in texts)
    except JourneymanError:
        raise
    except RecursionError:
        raise Unreadable("it is nested hundreds deep") from None
    except BaseException as error:
        # The libraries raise all kinds of errors, and a panic in Rust is not even an Exception.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise Unreadable(f"it is damaged, or not a {suffix} file ({cause})") from None
    if not passages and suffix.lower() == ".docx":
        raise Unreadable("it has no text; if it is scanned, run OCR on it first")
    return passages
