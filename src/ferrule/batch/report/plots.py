"""An evaluation's plots, as SVG pictures."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ferrule.core.errors import brief
from ferrule.core.types import Json
from ferrule.extraction.evaluation.tables import SETUP_NAMES

_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}
_SHARES = (-0.03, 1.03)


def plots_of(results: Sequence[Json]) -> dict[str, str]:
    """Each picture's data URL, by its title."""
    drawings = {"F1 of each field": _fields}
    if any(each["kept"] for each in results):
        drawings |= {"Accuracy against rows kept": _kept, "Calibration": _calibration}
    pictures = {}
    # The browser draws the letters, so it does not matter which of them matplotlib's font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        for title, draw in drawings.items():
            figure = Figure((4.4, 3.3), layout="constrained")
            draw(axes := figure.add_subplot(xlim=_SHARES), results)
            if len(results) > 1:
                axes.legend()
            figure.savefig(svg := io.BytesIO(), format="svg")
            pictures[title] = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return pictures


def _fields(axes: Axes, results: Sequence[Json]) -> None:
    names = list(results[0]["fields"])
    for index, result in enumerate(results):
        scored = {
            row + index / 5: own
            for row, name in enumerate(names)
            if (own := result["fields"].get(name)) and own["f1"] is not None
        }
        for height, own in scored.items():
            axes.hlines(height, *own["intervals"]["f1"], color=f"C{index}")
        axes.scatter([own["f1"] for own in scored.values()], list(scored), label=SETUP_NAMES[index])
    axes.set_yticks(range(len(names)), [brief(name, 24).strip("'") for name in names])
    axes.set(xlabel="F1, with its 95% interval", ylim=(len(names) - 0.4, -0.6))
    axes.figure.set(figheight=max(3.3, len(names) / 4))


def _kept(axes: Axes, results: Sequence[Json]) -> None:
    for name, result in zip(SETUP_NAMES, results, strict=False):
        axes.plot(*([each[key] for each in result["kept"]] for key in ("share", "records_right")), "o-", label=name)
    axes.set(xlabel="Share of rows kept, most confident first", ylabel="Records right", ylim=_SHARES)


def _calibration(axes: Axes, results: Sequence[Json]) -> None:
    axes.axline((0, 0), slope=1, color="grey", linestyle="--")
    for name, result in zip(SETUP_NAMES, results, strict=False):
        across, up, rows = (
            [band[key] for band in result["calibration"]] for key in ("confidence", "records_right", "rows")
        )
        axes.scatter(across, up, [10 + 200 * count / result["rows"] for count in rows], label=name)
    axes.set(xlabel="Confidence; a larger dot has more rows", ylabel="Records right", ylim=_SHARES)
