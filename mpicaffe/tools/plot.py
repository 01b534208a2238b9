"""Drawing loss, accuracy and learning rate over the iterations."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import import_extra, require
from mpicaffe.log import log
from mpicaffe.tools.output import new_file, printable
from mpicaffe.tools.runs import RunHistory

_FORMATS = ("png", "svg", "pdf")
_ACCURACY = re.compile(r"acc|top", re.IGNORECASE)
_OF_A_CLASS = re.compile(r"/class\d+$")  # so many that they would hide their mean
_MOST_CLASS_LABELS = 24
_MOST_MARKERS = 40
_WIDE_RANGE = 30  # a peak this many times the median would flatten the rest on a linear axis

Curve = tuple[int, str]  # the run's index, and "train", "test" or "test #1"
Panel = dict[tuple[Curve, str], list[tuple[int, float]]]  # the points of a curve's named output
Colors = dict[int | str, str]  # by run, or by phase


def draw_runs(runs: Sequence[RunHistory], path: str) -> None:
    kind = os.path.splitext(path)[1][1:].lower()
    require(kind in _FORMATS, f"{path}: the name must end in .png, .svg or .pdf")
    matplotlib = import_extra("matplotlib", "plot", "plot")
    from matplotlib.figure import Figure

    panels = collect_panels(runs)
    require(panels, f"{runs[0].name}: holds no loss, accuracy or rate yet")
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        by_run = len(runs) > 1
        size = 4 * len(panels), 3.2 + 0.2 * len(runs) * by_run
        figure = Figure(figsize=size, dpi=110, layout="constrained")
        row = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
        colors: Colors = {}
        for axes, (title, panel) in zip(row, panels.items(), strict=True):
            _draw_panel(axes, title, panel, colors, by_run=by_run)
        if by_run:
            key = [(run.name, {"color": colors[i]}) for i, run in enumerate(runs) if i in colors]
            _add_legend(figure, key, loc="outside lower center")
        with new_file(path, overwrite=True) as partial:
            figure.savefig(partial, format=kind)


def collect_panels(runs: Sequence[RunHistory]) -> dict[str, Panel]:
    titles = ("loss", "accuracy", "other outputs", "by class", "IoU by class", "learning rate")
    panels: dict[str, Panel] = {title: defaultdict(list) for title in titles}
    for index, run in enumerate(runs):
        for report in run.reports:
            net = f" #{report['net']}" if report.get("net") else ""
            # A net without loss layers, such as a detector's test net, reports a loss of 0.
            loss = report.get("loss") if report.get("loss") or report.get("losses") else None
            figures = [("loss", "", loss), ("learning rate", "", report.get("lr"))]
            for name, value in report["outputs"].items():
                kind = 1 if _ACCURACY.search(name) else 2
                if _OF_A_CLASS.search(name):
                    kind = 4 if "/iou/class" in name else 3
                figures.append((titles[kind], name, value))
            for title, name, value in figures:
                if isinstance(value, list):
                    log.warning('The output "%s" is not drawn: it has several elements', name)
                elif isinstance(value, int | float):
                    curve = index, report["phase"] + net
                    panels[title][curve, name].append((report["iteration"], value))
    return {title: panel for title, panel in panels.items() if panel}


def _draw_panel(axes: Any, title: str, panel: Panel, colors: Colors, *, by_run: bool) -> None:
    """Colours tell runs apart, or the phases of a single run."""
    names = {name: index for index, name in enumerate(dict.fromkeys(name for _, name in panel))}
    key, by_class = {}, title.endswith("by class")
    for (curve, name), points in sorted(panel.items(), key=lambda item: _order(item[0][0])):
        run, phase = curve
        is_test = phase != "train"
        color = colors.setdefault(run if by_run else phase, f"C{len(colors) % 10}")
        dashes = names[name] + (int(phase.partition("#")[2] or 0) if by_run else 0)
        if by_class and not by_run:
            dashes, hue = divmod(names[name], 10)
            color = f"C{hue}"
        style = {
            "linestyle": ("-", "--", ":", "-.")[dashes % 4],
            "linewidth": 1.8 if is_test else 1.2,
            "alpha": 0.5 if by_run and not is_test and title != "learning rate" else 1,
            "marker": "o" if len(points) <= (_MOST_MARKERS if is_test else 1) else "",
            "markersize": 3.5,
        }
        axes.plot(*zip(*points, strict=True), color=color, **style)
        label = name.rpartition("/")[2] if by_class else f"{phase} {name}".strip()
        key[label] = style | {"color": "grey" if by_run else color}
    values = np.array([value for points in panel.values() for _, value in points], float)
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() > _WIDE_RANGE * np.median(values):
        axes.set_yscale("log")
    axes.set(title=title, xlabel="iteration")
    axes.locator_params("x", nbins=5, integer=True)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if list(key) != ["train"] and not (by_class and len(key) > _MOST_CLASS_LABELS):
        _add_legend(axes, list(key.items())).set_in_layout(False)


def _add_legend(owner: Any, entries: Sequence[tuple[str, dict[str, Any]]], **options: Any) -> Any:
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], **style) for _, style in entries]
    legend = owner.legend(lines, ["-"] * len(lines), frameon=False, fontsize="small", **options)
    # Set afterwards: matplotlib would hide a name that starts with _, and typeset one with $.
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=printable(label), parse_math=False)
    return legend


def _order(curve: Curve) -> tuple[int, bool, str]:
    return curve[0], curve[1] != "train", curve[1]
