"""The plot of a sweep: its goals against area, and its accuracy against what decides it."""

import warnings
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from maptools.core.age import age_seconds
from maptools.support.files import atomic_write
from maptools.support.text import printable
from maptools.sweep.trade_offs import AREA, ENERGY, RATE, Row, accuracy_column, grouped

# Each column's axis label, and the factor to that unit.
_AXES = {
    AREA: ("area (mm²)", 1),
    ENERGY: ("energy per frame (µJ)", 1e6),
    RATE: ("frames per second of the system", 1),
    "top1": ("top-1 accuracy (%)", 100),
    "snr_db": ("signal of the outputs (dB)", 1),
    "adc_bits": ("ADC bits", 1),
    "age": ("age", 1),
}
# The axes of a sweep along which a curve over each column runs.
_CURVES = {"age": "age", "adc_bits": "precision.adc_bits"}
_SEEDS = "seed", "analog.seed"
_MOST_MODELS = 24
_MOST_LABELS = 10


def plot(path: Path, rows: list[Row], varied: list[str]) -> None:
    """Draw a line of panels for each model, and another if there are curves of its accuracy."""
    import matplotlib
    from matplotlib.figure import Figure

    models = list(grouped(rows, "model").items())[:_MOST_MODELS]
    named = [axis for axis in varied if axis not in ("model", *_SEEDS)] or ["seed"]
    lines = [(model, members, line) for (model,), members in models for line in _lines(members)]
    style: Any = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "",
        "font.size": 9,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # letters that matplotlib's own font lacks
        widest = max((len(line) for *_, line in lines), default=2)
        figure = Figure(figsize=(4 * widest + 3.5, 3.2 * max(len(lines), 1)), layout="constrained")
        bands = figure.subfigures(len(lines) or 1, squeeze=False)[:, 0]
        for band, (model, members, line) in zip(bands, lines, strict=False):
            panels = band.subplots(1, len(line), squeeze=False)[0]
            for panel, (x, y) in zip(panels, line, strict=True):
                if x in _CURVES:
                    _draw_curves(panel, members, x, y, named)
                else:
                    _draw_points(panel, members, x, y, named)
                _label(panel, x, y)
            panels[0].set_title(printable(model), loc="left", fontweight="bold")
            if line[0][0] not in _CURVES:
                _legend(panels[-1], "best trade-offs")
        if not models:
            figure.text(0.5, 0.5, "No point compiled.", ha="center")
        with atomic_write(path) as file:
            figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})


def _lines(rows: list[Row]) -> list[list[tuple[str, str]]]:
    """Return the x and y columns of each line's panels."""
    points, accuracy = [(AREA, ENERGY), (AREA, RATE)], accuracy_column(rows)
    if not accuracy:
        return [points]
    curves = [(x, accuracy) for x in _CURVES if len({row.get(x) for row in rows} - {None}) > 1]
    return [[*points, (AREA, accuracy), (ENERGY, accuracy)], *([curves] if curves else [])]


def _name(row: Row, axes: list[str]) -> str:
    return printable(", ".join(f"{axis} {row[axis]}" for axis in axes))


def _draw_points(panel: Any, rows: list[Row], x: str, y: str, named: list[str]) -> None:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[AREA]):
        name = _name(row, named)
        fits = name in groups or len(groups.keys() - {"others", "more of the best"}) < _MOST_LABELS
        groups["others" if not row["best"] else name if fits else "more of the best"].append(row)
    for name, members in sorted(groups.items(), key=lambda group: group[0] == "others"):
        look: Any = {"others": {"color": "0.75", "zorder": 1}, "more of the best": {"color": "0.2"}}
        points = ([row[axis] * _AXES[axis][1] for row in members] for axis in (x, y))
        panel.scatter(*points, label=name, **look.get(name, {"s": 55, "zorder": 3}))
    panel.ticklabel_format(axis="x", useOffset=False, style="plain")


def _draw_curves(panel: Any, rows: list[Row], x: str, y: str, named: list[str]) -> None:
    """Draw a curve for each setting of the other axes, through the means over the seeds."""
    others = [axis for axis in named if axis not in (_CURVES[x], "seed")]
    rows = [row for row in rows if row[x] is not None]
    places = {row[x]: age_seconds(row[x]) if x == "age" else row[x] for row in rows}
    for number, members in enumerate(grouped(rows, *others).values()):
        means = sorted(
            (places[value], fmean(row[y] for row in alike) * _AXES[y][1])
            for (value,), alike in grouped(members, x).items()
        )
        look = {"label": _name(members[0], others)} if number < _MOST_LABELS else {"color": "0.75"}
        panel.plot(*zip(*means, strict=True), marker="o", **look)
    if x == "age":
        panel.set_xscale("symlog", linthresh=min(filter(None, places.values())))
    panel.set_xticks(list(places.values()), list(map(str, places)))
    panel.minorticks_off()
    if others:
        _legend(panel, None)


def _legend(panel: Any, title: str | None) -> None:
    panel.legend(title=title, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)


def _label(panel: Any, x: str, y: str) -> None:
    panel.set(xlabel=_AXES[x][0], ylabel=_AXES[y][0])
    panel.ticklabel_format(axis="y", useOffset=False, style="plain")
    panel.grid(color="0.92")
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
