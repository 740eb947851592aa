"""The headline ratios as bars. Its colours are mid-tones, to be read on white and on black."""

from html import escape

WIDTH, LEFT, LONGEST, TOP, ROW = 720, 230, 320, 44, 28
INK, BAR = "#737d8c", "#2f81f7"
TITLE = "Times less CPU than the best other library"


def draw(rows):
    scale, bottom = LONGEST / max(row["ratio"] for row in rows), TOP + ROW * len(rows)
    parts = [f'<text x="8" y="24" font-size="17" font-weight="bold">{TITLE}</text>']
    for place, row in enumerate(sorted(rows, key=lambda row: -row["ratio"])):
        y, length = TOP + ROW * place, round(row["ratio"] * scale)
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(row["label"])}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="20" rx="2" fill="{BAR}"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 15}"><tspan font-weight="bold" fill="{BAR}">'
            f"{row['ratio']:.1f}x</tspan> {escape(row['peer_name'])}</text>",
        ]
    level = round(LEFT + scale)
    parts += [
        f'<path d="M{level} {TOP - 6}V{bottom}" stroke="{INK}" stroke-width="2"/>',
        f'<text x="{level - 8}" y="{bottom + 16}">1x: the library named beside the bar</text>',
    ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} '
        f'{bottom + 26}" role="img" font-family="sans-serif" font-size="14" fill="{INK}">'
    )
    return "\n".join([head, f"<title>{TITLE}</title>", *parts, "</svg>\n"])
