"""Word documents and Excel workbooks."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from journeyman.documents.html import html_markdown
from journeyman.documents.prose import by_heading, tidy
from journeyman.documents.rows import table
from journeyman.documents.section import Section, Unreadable

MAX_UNPACKED = 500 << 20
MAX_WORD_XML = 60 << 20  # parsed, it takes thirty times the room
MAX_CELLS = 30_000_000
# A cell with something in it. Many more are only formatted.
_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*+(?<!/)>\s*<[^/]""")
_STYLE = re.compile(rb"""\ss=["'](\d+)""")
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')  # in a format, where % does not multiply
_STYLES = "p[style-name='Title'] => h1:fresh"


def word(data: bytes) -> Iterator[Section]:
    import mammoth  # type: ignore[import-untyped]

    _check(data, MAX_WORD_XML)
    no_pictures = mammoth.images.img_element(lambda _: {})
    page = mammoth.convert_to_html(io.BytesIO(data), convert_image=no_pictures, style_map=_STYLES)
    return by_heading(tidy(html_markdown(page.value, plain=True)))


def workbook(data: bytes) -> Iterator[Section]:
    from python_calamine import CalamineWorkbook

    _check(data, MAX_UNPACKED)
    with (
        CalamineWorkbook.from_filelike(io.BytesIO(data)) as book,
        zipfile.ZipFile(io.BytesIO(data)) as archive,
    ):
        styles = _percent_styles(archive)
        parts = _sheet_parts(archive) if styles else {}
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            grid = sheet.to_python(skip_empty_area=False)
            for cell in _CELL.finditer(archive.read(parts[name]) if name in parts else b""):
                if (style := _STYLE.search(cell[0])) and int(style[1]) in styles:
                    y, x = int(cell[2]) - 1, _column(cell[1]) - 1
                    with suppress(IndexError):  # a formula that was never worked out has no value
                        if type(value := grid[y][x]) in (int, float):
                            grid[y][x] = f"{value * 100:.15g}%"  # type: ignore[operator]
            for (top, left), (bottom, right) in sheet.merged_cell_ranges:
                below = grid[top + 1 : bottom + 1] if left == right else []
                for row in (row for row in below if left < len(row) and any(row)):
                    row[left] = grid[top][left]  # a cell that spans rows belongs to each
            yield from table(grid, {"sheet": name})


def _percent_styles(archive: zipfile.ZipFile) -> set[int]:
    """The reader gives no formats, and this is the one that changes what a number says."""
    if "xl/styles.xml" not in archive.namelist():
        return set()
    root = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes: dict[str | None, str] = {"9": "0%", "10": "0.00%"}  # which are built in
    for one in root.iterfind("{*}numFmts/{*}numFmt"):
        codes[one.get("numFmtId")] = _LITERAL.sub("", one.get("formatCode", "")[:255])
    styles = enumerate(root.iterfind("{*}cellXfs/{*}xf"))
    return {number for number, style in styles if "%" in codes.get(style.get("numFmtId"), "")}


def _sheet_parts(archive: zipfile.ZipFile) -> dict[str | None, str]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {one.get("Id"): posixpath.join("/xl", one.get("Target", ""))[1:] for one in links}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    ids = {one.get("name"): id for one in sheets for key, id in one.items() if key.endswith("}id")}
    present = set(archive.namelist())
    return {name: paths[id] for name, id in ids.items() if paths.get(id) in present}


def _check(data: bytes, most: int) -> None:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable("it is encrypted, or in the format of before 2007; save a plain copy")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        if sum(part.file_size for part in parts) > most:
            raise Unreadable(f"it unpacks to more than {most >> 20} MB; split it")
        for part in parts:
            # A sheet is read as a full grid, and a failed allocation would end the process.
            if "sheets/" in part.filename and _area(archive.read(part)) > MAX_CELLS:
                raise Unreadable(f"it has a sheet that spans more than {MAX_CELLS:,} cells")


def _area(sheet: bytes) -> int:
    columns, rows = {b"A"}, 0
    for cell in _CELL.finditer(sheet):
        columns.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows * max(map(_column, columns))


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**n for n, letter in enumerate(reversed(letters[:9])))
