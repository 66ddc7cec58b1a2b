"""The race as a small SVG: a bar for each median, and a line for its range."""

import statistics
from xml.sax.saxutils import escape

from bench.peers.contestants import BATON, FLOOR, MODES
from bench.peers.standings import values_of
from bench.rig.results import figure

_LABEL_PX, _PANEL_PX, _BAR_PX, _ROW_PX, _TOP_PX = 90, 230, 170, 24, 56


def chart(rows):
    """Chain throughput, with a panel for each mode and one scale for all."""
    rows = [row for row in rows if row["name"] != FLOOR]
    names = list(dict.fromkeys(row["name"] for row in rows))
    scale = _BAR_PX / max(max(values_of(row, "chain_per_s")) for row in rows)
    shapes = [_text(8, 20, "Six-step chain, tasks a second", 'font-weight="bold"')]
    for line, name in enumerate(names):
        shapes.append(_text(8, _TOP_PX + line * _ROW_PX + 13, name))
    for panel, (mode, title) in enumerate(MODES.items()):
        left = _LABEL_PX + panel * _PANEL_PX
        shapes.append(_text(left, _TOP_PX - 10, title))
        for row in rows:
            if mode in row["modes"]:
                shapes += _bar(row, left, _TOP_PX + names.index(row["name"]) * _ROW_PX, scale)
    width, height = _LABEL_PX + len(MODES) * _PANEL_PX, _TOP_PX + len(names) * _ROW_PX + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _bar(row, left, top, scale):
    rates = values_of(row, "chain_per_s")
    median, low, high = statistics.median(rates), min(rates) * scale, max(rates) * scale
    colour = "#2f81f7" if row["name"] == BATON else "#afb8c1"
    return [
        f'<rect x="{left}" y="{top}" width="{median * scale:.1f}" height="17" fill="{colour}"/>',
        f'<path d="M{left + low:.1f} {top + 8.5}H{left + high:.1f}" stroke="#1f2328"/>',
        _text(left + high + 5, top + 13, figure(median)),
    ]


def _text(x, y, words, *attributes):
    return f'<text x="{x:.0f}" y="{y}" {" ".join(attributes)}>{escape(words)}</text>'
