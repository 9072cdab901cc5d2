"""An evaluation's plots, as the shapes of an SVG 360 wide. Every axis runs from 0 to 1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ferrule.core.types import Json
from ferrule.extraction.evaluation.tables import SETUP_NAMES

_LEFT, _LEFT_OF_NAMES, _RIGHT, _TOP, _BOTTOM, _BELOW = 52, 140, 342, 28, 228, 42
_TICKS = (0, 0.25, 0.5, 0.75, 1)
_LONGEST_NAME = 22

Point = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    tag: str
    attributes: Json
    text: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Plot:
    title: str
    height: float
    shapes: list[Shape]


def plots_of(results: Sequence[Json]) -> list[Plot]:
    legend = [
        Shape("text", {"class": f"series-{index}", "x": _RIGHT - 60 + 34 * index, "y": 17}, f"\u25cf {name}")
        for index, name in enumerate(SETUP_NAMES if len(results) > 1 else ())
    ]
    plots = [_fields(results)]
    if any(each["kept"] for each in results):
        plots += [_kept(results), _calibration(results)]
    return [Plot(plot.title, plot.height, plot.shapes + legend) for plot in plots]


def _fields(results: Sequence[Json]) -> Plot:
    names = list(results[0]["fields"])
    step = max((_BOTTOM - _TOP) / len(names), 8 + 8 * len(results))
    bottom = _TOP + step * len(names)
    shapes = list(_horizontal_axis("F1, with its 95% interval", _LEFT_OF_NAMES, bottom))
    for row, name in enumerate(names):
        middle = _TOP + step * (row + 0.5)
        short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "\u2026"
        shapes.append(Shape("text", {"x": _LEFT_OF_NAMES - 8, "y": middle + 4, "text-anchor": "end"}, short, name))
        for index, result in enumerate(results):
            own, y = result["fields"].get(name), middle + 7 * (index - (len(results) - 1) / 2)
            if own and own["f1"] is not None:
                low, high, x = (_across(each, _LEFT_OF_NAMES) for each in (*own["intervals"]["f1"], own["f1"]))
                shapes.append(_line(f"series-{index}", (low, y), (high, y)))
                shapes.append(_dot(index, (x, y), f"{own['f1']:.3f}"))
    return Plot("F1 of each field", bottom + _BELOW, shapes)


def _kept(results: Sequence[Json]) -> Plot:
    shapes = list(_axes("Share of rows kept, most confident first"))
    for index, result in enumerate(results):
        points = [_at(each["share"], each["records_right"]) for each in result["kept"]]
        path = " ".join(f"{x},{y}" for x, y in points)
        shapes.append(Shape("polyline", {"class": f"series-{index}", "points": path}))
        for point, each in zip(points, result["kept"], strict=True):
            shapes.append(
                _dot(index, point, f"--review-below {each['threshold']:g}: {each['records_right']:.0%} right")
            )
    return Plot("Accuracy against rows kept", _BOTTOM + _BELOW, shapes)


def _calibration(results: Sequence[Json]) -> Plot:
    shapes = [*_axes("Confidence; a larger dot has more rows"), _line("ideal", _at(0, 0), _at(1, 1))]
    for index, result in enumerate(results):
        for band in result["calibration"]:
            radius = 2 + 7 * (band["rows"] / result["rows"]) ** 0.5
            shapes.append(_dot(index, _at(band["confidence"], band["records_right"]), f"{band['rows']} rows", radius))
    return Plot("Calibration", _BOTTOM + _BELOW, shapes)


def _axes(across: str) -> Iterator[Shape]:
    yield from _horizontal_axis(across, _LEFT, _BOTTOM)
    for tick in _TICKS:
        yield _line("grid", _at(0, tick), _at(1, tick))
        yield Shape("text", {"x": _LEFT - 6, "y": _at(0, tick)[1] + 4, "text-anchor": "end"}, f"{tick:g}")
    turned = f"translate(15 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    yield Shape("text", {"transform": turned, "text-anchor": "middle"}, "Records right")


def _horizontal_axis(title: str, left: float, bottom: float) -> Iterator[Shape]:
    for tick in _TICKS:
        x = _across(tick, left)
        yield _line("grid", (x, _TOP), (x, bottom))
        yield Shape("text", {"x": x, "y": bottom + 16, "text-anchor": "middle"}, f"{tick:g}")
    yield Shape("text", {"x": _across(0.5, left), "y": bottom + 33, "text-anchor": "middle"}, title)


def _across(share: float, left: float) -> float:
    return round(left + share * (_RIGHT - left), 1)


def _at(across: float, up: float) -> Point:
    return _across(across, _LEFT), round(_BOTTOM - up * (_BOTTOM - _TOP), 1)


def _line(kind: str, start: Point, end: Point) -> Shape:
    return Shape("line", {"class": kind, "x1": start[0], "y1": start[1], "x2": end[0], "y2": end[1]})


def _dot(series: int, centre: Point, hint: str, radius: float = 3) -> Shape:
    return Shape("circle", {"class": f"series-{series}", "cx": centre[0], "cy": centre[1], "r": radius}, hint=hint)
