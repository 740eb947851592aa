"""Tables, with each row as a passage that names its columns."""

import csv
import datetime
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from journeyman.documents.prose import tidy
from journeyman.documents.section import MAX_PASSAGES, TOO_LONG, Section, Unreadable
from journeyman.messages import Json

_LOOK_AHEAD = 50  # rows
_NUMBER = re.compile(r"-?\d+([.,]\d+)?%?")


def delimited(text: str) -> Iterator[Section]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if hint := re.match(r'"?sep=(.)"?\n', text):
        delimiter, text = hint[1], text[hint.end() :]
    else:
        delimiter = max("\t;,|", key=lambda one: _regularity(text[:100_000], one))
    return table(_rows(text, delimiter), {})


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    # A quote that is never closed swallows the lines after it, and this last one shows that.
    lines = itertools.chain(io.StringIO(text), ["\n", "\0"])
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if not (row and row[-1].endswith("\0")):
            yield row
        elif row != ["\0"]:
            raise Unreadable(f"it has a quote in row {number} that is never closed")


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows have the usual number of cells, and that number."""
    rows = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(rows, _LOOK_AHEAD) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def table(grid: Iterable[Sequence[object]], place: Json) -> Iterator[Section]:
    """Rows are numbered as a spreadsheet shows them. Titles above the header are passages too."""
    cells = ([_shown(cell) for cell in row] for row in grid)
    filled = ((number, row) for number, row in enumerate(cells, 1) if any(row))
    rows = list(itertools.islice(filled, MAX_PASSAGES + 2))
    if len(rows) > MAX_PASSAGES + 1:
        raise Unreadable(TOO_LONG)
    header = _header([row for _, row in rows[:_LOOK_AHEAD]])
    names: list[str] = []
    for at, (number, row) in enumerate(rows):
        if at == header:
            names = _distinct(row)
            continue
        named = list(itertools.zip_longest(names[: len(row)], row, fillvalue=""))
        text = "\n".join(f"{name}: {cell}" if name else cell for name, cell in named if cell)
        yield Section(text, {**place, "row": number}, {n: cell for n, cell in named if n and cell})


def _header(rows: Sequence[Sequence[str]]) -> int | None:
    """The first row that is about as full as the rest, unless it holds numbers, as data does."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(filled, key=lambda n: (n > 1, filled.count(n), n), default=0)
    for at, (row, count) in enumerate(zip(rows[:-1], filled, strict=False)):
        has_empty_corner = count > 1 and not row[0] and count + 1 == usual
        if usual > 1 and (count >= 0.7 * usual or has_empty_corner):
            return None if any(map(_NUMBER.fullmatch, row)) and not _counts_up(row) else at
    return None


def _counts_up(row: Sequence[str]) -> bool:
    """Whether its numbers name columns, as years or weeks do."""
    numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 5]
    return {b - a for a, b in itertools.pairwise(numbers)} in ({1}, {-1})


def _distinct(header: Sequence[str]) -> list[str]:
    seen, names = Counter[str](), []
    for name in (" ".join(cell.split())[:200] for cell in header):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return names


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # a spreadsheet's precision, so 0.1 + 0.2 is 0.3 and 7.0 is 7
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return tidy(str(cell)).strip()
