"""HTML as Markdown."""

import warnings

from journeyman.documents.section import Unreadable
from journeyman.errors import needs_extra

MAX_CHARACTERS = 30_000_000
MAX_TAGS = 1_000_000
_UNSEEN = {"head", "script", "style", "template", "svg", "nav", "iframe"}


def html_markdown(text: str, *, plain: bool = False) -> str:
    """A page's content, without scripts, menus and hidden parts. It blocks, and is thread-safe.

    `plain` leaves out emphasis and the addresses of links. Raises `Unreadable` past the limits.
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
    for tag in page.find_all(True):
        if tag.name in _UNSEEN or tag.get("hidden") not in (None, "until-found"):
            tag.name = "script"  # which converts to nothing; removing a tag takes linear time
            tag.clear()
        elif tag.name == "img" and (plain or str(tag.get("src")).startswith("data:")):
            tag.name, tag.string = "span", str(tag.get("alt", ""))
        elif tag.name in ("ol", "thead") and len(tag.contents) > 1000:  # or they take square time
            tag.name = "ul" if tag.name == "ol" else "tfoot"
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
