"""The README's chart."""

from __future__ import annotations

from html import escape
from itertools import cycle

_WIDTH, _LEFT, _BAR, _GAP, _LINE = 640, 100, 18, 12, 22
_COLOURS = ("#1f5fb4", "#e08a1e")


def bar_chart(ratios: dict[str, dict[str, float]]) -> str:
    """For each peer, the ratio on each workload."""
    labels = list(next(iter(ratios.values())))
    unit = (_WIDTH - _LEFT - 60) / max(1, *(ratio for row in ratios.values() for ratio in row.values()))
    top, row_height = 44 + _LINE * len(ratios), _BAR * len(ratios) + _GAP
    bottom = top + row_height * len(labels) - _GAP
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 32}"',
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">Speed of Ferrule, as a multiple of</text>',
    ]
    for index, label in enumerate(labels):
        y = top + index * row_height + (row_height - _GAP) // 2 + 5
        parts.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{label}</text>')
    for place, ((peer, row), colour) in enumerate(zip(ratios.items(), cycle(_COLOURS))):
        parts += [
            f'<rect x="16" y="{36 + place * _LINE}" width="14" height="14" fill="{colour}"/>',
            f'<text x="36" y="{48 + place * _LINE}">{escape(peer)}</text>',
        ]
        for index, ratio in enumerate(row.values()):
            y, width = top + index * row_height + place * _BAR, round(ratio * unit)
            parts += [
                f'<rect x="{_LEFT}" y="{y}" width="{width}" height="{_BAR - 1}" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y + 14}">{ratio:.1f}x</text>',
            ]
    x = round(_LEFT + unit)
    parts += [
        f'<line x1="{x}" x2="{x}" y1="{top - 4}" y2="{bottom + 4}" stroke="#000" stroke-dasharray="4 3"/>',
        f'<text x="{x}" y="{bottom + 22}" text-anchor="middle">1x</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
