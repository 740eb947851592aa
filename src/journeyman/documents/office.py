"""Word documents and Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator

from journeyman.documents.html import html_markdown
from journeyman.documents.prose import by_heading, tidy
from journeyman.documents.rows import table
from journeyman.documents.section import Section, Unreadable

MAX_UNPACKED = 500 << 20
MAX_WORD_XML = 60 << 20  # parsed, it takes thirty times the room
MAX_CELLS = 30_000_000
# A cell with something in it. Many more are only formatted.
_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*+(?<!/)>\s*<[^/]""")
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
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            grid = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges:
                below = grid[top + 1 : bottom + 1] if left == right else []
                for row in (row for row in below if left < len(row) and any(row)):
                    row[left] = grid[top][left]  # a cell that spans rows belongs to each
            yield from table(grid, {"sheet": name})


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
    last = max(columns, key=lambda name: (len(name), name))[:9]
    return rows * sum((letter - 64) * 26**n for n, letter in enumerate(reversed(last)))
