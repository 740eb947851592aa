"""Running text: its encoding, its headings, and where to cut it."""

import math
import re
import unicodedata
from collections.abc import Iterator

from journeyman.documents.section import Section, Unreadable

PASSAGE = 1000  # characters, which is about what a small embedding model reads at once
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u00ad\u200b\ufeff]")
_FRONT_MATTER = re.compile(r"---\n(?=[\w-]+:).*?\n---(?:\n|$)", re.DOTALL)
_TABLE_HEAD = re.compile(r"^\|.*\n\|[-:| ]+\n", re.MULTILINE)
_BREAKS = [
    re.compile(pattern)
    for pattern in (r"\n\n", r"[.!?|]\n|\n(?=[-*] )", r"[.!?][\"')”]? |[。！？]", r"\n", r"[ ，、]")
]


def decoded(data: bytes, declared: str | None = None) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(data, cp_isolation=[*_ENCODINGS, declared or "utf_8"]).best()
    if found is None or (text := str(found)).rstrip("\0").count("\0") > 1 + len(text) // 100:
        raise Unreadable("it is not text, or is in an old encoding; save it as UTF-8")
    return tidy(text)


def unfenced(text: str) -> str:
    """Data that was copied from a chat, without the backticks around it."""
    first, _, rest = text.strip().partition("\n")
    return rest[:-3] if first.startswith("```") and rest.endswith("```") else text


def tidy(text: str) -> str:
    """Without the differences that an editor does not show."""
    if text.isascii() and text.isprintable():  # as most cells are
        return text.rstrip()
    text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).replace("\xa0", " ")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return "\n".join([line.rstrip(" ") for line in text.split("\n")])


def by_heading(markdown: str) -> Iterator[Section]:
    from markdown_it import MarkdownIt

    if front := _FRONT_MATTER.match(markdown):  # its last line would pass for a heading
        yield Section(front[0].strip("-\n"))
        markdown = markdown[front.end() :]
    tokens = MarkdownIt("commonmark").disable("inline").parse(markdown)
    headings = [
        (token.map, int(token.tag[1]), " ".join(tokens[number + 1].content.split()))
        for number, token in enumerate(tokens)
        if token.type == "heading_open" and token.map and not token.level
    ]
    lines, start, depth = markdown.split("\n"), 0, 0
    above: dict[int, str] = {}
    for (end, after), level, title in [*headings, ([len(lines), 0], 0, "")]:
        if len(title) > 200:  # a paragraph with a rule under it
            continue
        text, path = "\n".join(lines[start:end]).strip(), " > ".join(filter(None, above.values()))
        if not text and 0 < depth >= level:  # a heading with nothing under it is content
            text = above[depth]
        yield Section(text, {"heading": path} if path else {})
        above = {n: name for n, name in above.items() if n < level} | {level: title}
        start, depth = after, level


def pieces(text: str) -> Iterator[str]:
    """Passages of about equal length, cut at the strongest break. A table repeats its head."""
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, tidy(text).split("\n")))).strip()
    start, head = 0, ""
    while start < len(text):
        end, left = len(text), len(text) - start
        if left > PASSAGE:
            even = left // math.ceil(left / PASSAGE)
            end = _cut(text, start + even * 6 // 10, start + even, start + PASSAGE)
        if piece := text[start:end].strip():
            yield head + piece
            goes_on = text[end - 2 : end + 1] == "|\n|"
            head = [head, *_TABLE_HEAD.findall(f"{piece}\n")][-1] if goes_on else ""
            head = head if len(head) < PASSAGE // 2 else ""
        start = end


def _cut(text: str, earliest: int, ideal: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return min(ends, key=lambda end: abs(end - ideal))
    return ideal
