"""Rewrites the tables and the chart of docs/performance.md from the figures in results/."""

import datetime
import json
from functools import partial

from benchmarks import ROOT, chart

PAGE, RESULTS = ROOT / "docs/performance.md", ROOT / "benchmarks/results"
MOST_COLUMNS = 6


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(head, rows, words=1):
    """All columns but the first `words` are aligned as numbers."""
    rule = ["---"] * words + ["---:"] * (len(head) - words)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def plain(rows):
    return table(list(rows[0]), [row.values() for row in rows])


def over_linear(row):
    return row["cpu"] / row["small"] / (1 if row["flat"] else 10) if "small" in row else 0


def over_floor(row):
    return row["cpu"] / row["floor"] if "floor" in row else 0


def both_sizes(row):
    return " → ".join(number(row[size]) for size in ("small", "cpu") if size in row)


def ranked(rows, key=over_linear):
    def cells(row):
        growth = f"{over_linear(row):.1f}x{' of flat' * row['flat']}" if "small" in row else ""
        floor = f"{over_floor(row):.1f}x {row['floor_name']}" if "floor" in row else ""
        return row["case"], row["through"], both_sizes(row), number(row["wall"]), growth, floor

    head = "Case", "Through", "CPU ms", "Wall ms", "Over linear", "Over the floor"
    return table(head, map(cells, sorted(rows, key=key, reverse=True)), words=2)


def grid(rows, with_floors=False):
    """A row for each case, and a column for each way through."""
    cells = {}
    for row in rows:
        floor = f" ({over_floor(row):.1f}x)" if with_floors else ""
        cells.setdefault(row["case"], {})[row["through"]] = both_sizes(row) + floor
    ways, tables = list(dict.fromkeys(row["through"] for row in rows)), []
    for start in range(0, len(ways), MOST_COLUMNS):
        shown = ways[start : start + MOST_COLUMNS]
        lines = [[case, *(found.get(way, "") for way in shown)] for case, found in cells.items()]
        tables.append(table(["CPU ms", *shown], lines))
    return "\n\n".join(tables)


def resident(rows):
    head = "Runs in one process", "MB after 10,000", "MB after 100,000 more", "CPU ms a run"
    figures = [(x, x["small_megabytes"], x["megabytes"], x["cpu"] / 100_000) for x in rows]
    return table(head, [[row["through"], *map(number, rest)] for row, *rest in figures])


def peers(rows):
    def cells(row):
        best = f"{number(row['peer'])}, {row['peer_name']}"
        ours, floor = number(row["ours"]), number(row["floor"])
        return row["workload"], row["measure"], ours, best, f"{row['ratio']:.1f}x", floor

    head = "Workload", "Measure", "Journeyman", "Best peer", "Ratio", "Floor"
    return table(head, map(cells, rows), words=2)


LAYOUTS = {
    "peers": peers,
    "server": plain,
    "cluster": plain,
    "interfaces": grid,
    "formats": partial(grid, with_floors=True),
    "resident": resident,
}


def save(name, rows):
    """Keep a command's figures, and bring the page up to date."""
    rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.5g}"))
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rounded)
    text = f'{{"date": "{datetime.date.today()}", "rows": [\n{lines}\n]}}\n'
    (RESULTS / f"{name}.json").write_text(text, "utf-8")
    rewrite()


def rewrite():
    """Each table goes between `<!-- NAME -->` and `<!-- end -->`."""
    page = PAGE.read_text("utf-8")
    saved = {file.stem: json.loads(file.read_bytes())["rows"] for file in RESULTS.glob("*.json")}
    for name, rows in saved.items():
        text = LAYOUTS.get(name, ranked)(rows)
        start = page.index(mark := f"<!-- {name} -->") + len(mark)
        page = f"{page[:start]}\n\n{text}\n\n{page[page.index('<!-- end -->', start) :]}"
    PAGE.write_text(page, "utf-8")
    charted = [row for row in saved["peers"] if row["label"]]
    PAGE.with_suffix(".svg").write_text(chart.draw(charted), "utf-8")


if __name__ == "__main__":
    rewrite()
