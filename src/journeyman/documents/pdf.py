"""The text of a PDF."""

import atexit
from contextlib import closing
from threading import Lock
from typing import Any

from journeyman.documents.section import MAX_CHARACTERS, Unreadable
from journeyman.errors import needs_extra

MAX_PAGES = 20_000
PICTURE = "[This page is a picture, which was not read.]"
_pdfium = Lock()  # it crashes if two threads use it, even on different documents


def pdf_pages(data: bytes) -> list[str]:
    """The text of each page, which ends in `PICTURE` for a scan. It blocks, and is thread-safe.

    Raises `Unreadable` if the file is damaged, encrypted, too long, or has no text at all.
    """
    with needs_extra("knowledge"):
        import pypdfium2  # type: ignore[import-untyped]

    # The library unloads itself at exit, which must not happen under a thread that is reading.
    atexit.unregister(_pdfium.acquire)
    atexit.register(_pdfium.acquire, timeout=10)
    pages, size = [], 0
    try:
        with _pdfium, closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PAGES:
                raise Unreadable(f"it has more than {MAX_PAGES:,} pages")
            for number in range(len(document)):
                with closing(document[number]) as page, closing(page.get_textpage()) as layer:
                    text: str = layer.get_text_range().strip()
                    if _is_picture(page, text):
                        text += f"\n{PICTURE}"
                if (size := size + len(text)) > MAX_CHARACTERS:
                    raise Unreadable(f"it has more than {MAX_CHARACTERS:,} characters")
                # PDFium marks a hyphen that ends a line with one of these two.
                text = text.replace("\ufffe", "").replace("\x02", "")
                pages.append(text.replace("\r\n", "\n").strip())
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Unreadable("it is encrypted; save a copy without a password") from None
        raise Unreadable("it is damaged, or not a PDF") from None
    if set(pages) <= {"", PICTURE}:
        raise Unreadable("it has no text, so it is probably scanned; run OCR on it first")
    return pages


def _is_picture(page: Any, text: str) -> bool:
    """A blank page is none. A scan may have a line of text stamped on it, such as its number."""
    from pypdfium2 import raw

    if not text:
        return any(part.type != raw.FPDF_PAGEOBJ_TEXT for part in page.get_objects())
    images = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]) if len(text) < 100 else ()
    boxes = (image.get_bounds() for image in images)
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(area > page.get_width() * page.get_height() / 2)
