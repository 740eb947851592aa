"""HTML as Markdown."""

import re
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from journeyman.documents.section import Unreadable
from journeyman.errors import needs_extra

MAX_CHARACTERS = 30_000_000
MAX_TAGS = 1_000_000
MAX_SPANNED = 4_000_000  # characters that merged cells add
MAX_LINKS = 10 << 20  # characters; a long base, repeated in every link, could make gigabytes
_MAX_INDENTS = 12  # each is repeated on every line inside it
_UNSEEN = {"head", "script", "style", "template", "svg", "nav", "iframe"}
_INDENTED = {"blockquote", "li", "dd"}


def html_markdown(text: str, *, plain: bool = False, base: str = "") -> str:
    """A page's content, without scripts, menus and hidden parts. It blocks, and is thread-safe.

    `plain` leaves out emphasis and the addresses of links. With `base`, the page's URL, they are
    made absolute. Raises `Unreadable` past the limits.
    """
    with needs_extra("knowledge"):
        import lxml  # type: ignore[import-untyped]  # noqa: F401
        from bs4 import BeautifulSoup, UnusualUsageWarning
        from markdownify import MarkdownConverter

    if len(text) > MAX_CHARACTERS or text.count("<") > MAX_TAGS:
        raise Unreadable(f"it has more than {MAX_CHARACTERS:,} characters or {MAX_TAGS:,} tags")
    warnings.filterwarnings("ignore", category=UnusualUsageWarning, module=__name__)
    # Python's own parser does not close <p>, <li> and <td>, as browsers do.
    page = BeautifulSoup(text.encode(errors="replace"), "lxml", from_encoding="utf-8")
    if base:
        _make_absolute(page, base)
    indents: dict[int, int] = {}
    for tag in page.find_all(True):
        indents[id(tag)] = indents.get(id(tag.parent), 0) + (tag.name in _INDENTED)
        if tag.name == "ol":
            tag["start"] = str(_number(tag, "start"))
        if tag.name in _UNSEEN or tag.get("hidden") not in (None, "until-found"):
            tag.name = "script"  # which converts to nothing; removing a tag takes linear time
            tag.clear()
        elif tag.name == "img" and (plain or str(tag.get("src")).startswith("data:")):
            tag.name, tag.string = "span", str(tag.get("alt", ""))
        elif tag.name in ("ol", "thead") and len(tag.contents) > 1000:  # or they take square time
            tag.name = "ul" if tag.name == "ol" else "tfoot"
        elif tag.name in _INDENTED and indents[id(tag)] > _MAX_INDENTS:
            tag.name = "div"
    _unmerge(page)
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="^",  # or 10² would read 102
        strip=["a", "b", "strong", "i", "em"] if plain else None,
    )
    try:
        return str(converter.convert_soup(page)).strip()
    except RecursionError:
        raise Unreadable("its tags are nested hundreds deep") from None


def _make_absolute(page: Any, base: str) -> None:
    size = 0
    for tag in page.find_all(["base", "a", "img"]):
        place = "src" if tag.name == "img" else "href"
        with suppress(KeyError, ValueError):
            tag[place] = whole = urljoin(base, tag[place].strip())
            base = whole[:2000] if tag.name == "base" else base
            size += 0 if whole.startswith("data:") else len(whole)
        if size > MAX_LINKS:
            raise Unreadable("it has too many long links")


def _unmerge(page: Any) -> None:
    """Repeat a cell in each row that it spans, or those after it would fall in the wrong column."""
    groups: dict[int, dict[int, tuple[int, str]]] = {}  # by column, the rows to go and the text
    added = 0
    for row in page.find_all("tr"):
        above, column = groups.get(id(row.parent), {}), 0
        below = {at: (left - 1, text) for at, (left, text) in above.items() if left > 1}
        for cell in row.find_all(["td", "th"], recursive=False):
            repeated = ""
            while column in above:
                repeated, column = f"{repeated}{above[column][1]} | ", column + 1
            width, height = min(_number(cell, "colspan") or 1, 1000), _number(cell, "rowspan")
            if (added := added + 4 * (width - 1) + len(repeated)) > MAX_SPANNED:
                break
            if height > 1:
                text = cell.get_text(" ", strip=True)
                below |= dict.fromkeys(range(column, column + width), (height - 1, ""))
                below[column] = height - 1, text if len(text) <= 200 else ""
            if repeated:
                cell.insert(0, repeated)
            cell["colspan"], column = str(width), column + width
        while column in above:
            row.append(page.new_tag("td", string=above[column][1]))
            added, column = added + 100 + len(above[column][1]), column + 1
        if (added := added + len(above)) > MAX_SPANNED:
            raise Unreadable("its tables have too many merged cells")
        groups[id(row.parent)] = below


def _number(tag: Any, attribute: str) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", tag.get(attribute, ""))
    return int(digits[1]) if digits else 1
