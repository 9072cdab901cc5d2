"""The README's chart."""

from __future__ import annotations

from html import escape

_WIDTH, _LEFT, _TOP, _ROW = 640, 100, 44, 30


def bar_chart(ratios: dict[str, float], peer: str) -> str:
    unit, height = (_WIDTH - _LEFT - 60) / max(1, *ratios.values()), _TOP + _ROW * len(ratios) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"',
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="16" y="26" font-weight="bold">Speed of Ferrule, as a multiple of {escape(peer)}</text>',
    ]
    for index, (label, ratio) in enumerate(ratios.items()):
        y = _TOP + index * _ROW
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 16}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{ratio * unit:.0f}" height="22" fill="#3b7dd8"/>',
            f'<text x="{_LEFT + ratio * unit + 6:.0f}" y="{y + 16}">{ratio:.1f}x</text>',
        ]
    x = f"{_LEFT + unit:.0f}"
    parts += [
        f'<line x1="{x}" x2="{x}" y1="{_TOP - 4}" y2="{height - 28}" stroke="#000" stroke-dasharray="4 3"/>',
        f'<text x="{x}" y="{height - 10}" text-anchor="middle">{escape(peer)}</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
