"""The race as a small SVG: a bar for each median, and a line for its range."""

import statistics
from xml.sax.saxutils import escape

from bench.peers.contestants import BATONS, PEERS
from bench.peers.standings import values_of
from bench.peers.workloads import WORKLOADS
from bench.rig.results import figure

_LABEL_PX, _PANEL_PX, _BAR_PX, _ROW_PX, _TOP_PX = 215, 280, 220, 24, 32


def chart(heats):
    """Throughput, with a panel for each workload and one scale for both."""
    shown = [each for each in (*BATONS, *PEERS) if each.key in heats]
    rates = {
        (panel, line): found
        for panel, workload in enumerate(WORKLOADS)
        for line, each in enumerate(shown)
        if (found := values_of(heats[each.key], workload, "per_s"))
    }
    scale, shapes = _BAR_PX / max(map(max, rates.values())), []
    for line, each in enumerate(shown):
        shapes.append(_text(8, _TOP_PX + line * _ROW_PX + 13, each.name))
    for panel, workload in enumerate(WORKLOADS):
        title = f"{workload.capitalize()}, tasks a second"
        shapes.append(_text(_LABEL_PX + panel * _PANEL_PX, 20, title, 'font-weight="bold"'))
    for (panel, line), found in rates.items():
        colour = "#2f81f7" if shown[line] in BATONS else "#afb8c1"
        left, top = _LABEL_PX + panel * _PANEL_PX, _TOP_PX + line * _ROW_PX
        shapes += _bar(found, left, top, scale, colour)
    width, height = _LABEL_PX + len(WORKLOADS) * _PANEL_PX, _TOP_PX + len(shown) * _ROW_PX + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _bar(rates, left, top, scale, colour):
    median, low, high = statistics.median(rates), min(rates) * scale, max(rates) * scale
    return [
        f'<rect x="{left}" y="{top}" width="{median * scale:.1f}" height="17" fill="{colour}"/>',
        f'<path d="M{left + low:.1f} {top + 8.5}H{left + high:.1f}" stroke="#1f2328"/>',
        _text(left + high + 5, top + 13, figure(median)),
    ]


def _text(x, y, words, *attributes):
    return f'<text x="{x:.0f}" y="{y}" {" ".join(attributes)}>{escape(words)}</text>'
