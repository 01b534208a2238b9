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
from mpicaffe.tools.runs import Run

_FORMATS = ("png", "svg", "pdf")
_ACCURACY = re.compile(r"acc|top", re.IGNORECASE)
_MOST_MARKERS = 40
_WIDE_RANGE = 30  # a peak this many times the median would flatten the rest on a linear axis

Curve = tuple[int, str]  # the run's index, and "train", "test" or "test #1"
Panel = dict[tuple[Curve, str], list[tuple[int, float]]]  # the points of a curve's named output


def draw_runs(runs: Sequence[Run], path: str) -> None:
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
        figure = Figure(figsize=(4 * len(panels), 3.2), dpi=110, layout="constrained")
        row = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
        colors: dict[object, str] = {}
        for axes, (title, panel) in zip(row, panels.items(), strict=True):
            _draw_panel(axes, title, panel, runs, colors)
        with new_file(path, overwrite=True) as partial:
            figure.savefig(partial, format=kind)


def collect_panels(runs: Sequence[Run]) -> dict[str, Panel]:
    titles = ("loss", "accuracy", "other outputs", "learning rate")
    panels: dict[str, Panel] = {title: defaultdict(list) for title in titles}
    for index, run in enumerate(runs):
        for report in run.reports:
            net = f" #{report['net']}" if report.get("net") else ""
            figures = [("loss", "", report.get("loss")), ("learning rate", "", report.get("lr"))]
            for name, value in report["outputs"].items():
                figures.append((titles[1 if _ACCURACY.search(name) else 2], name, value))
            for title, name, value in figures:
                if isinstance(value, list):
                    log.warning('The output "%s" is not drawn: it has several elements', name)
                elif isinstance(value, int | float):
                    curve = index, report["phase"] + net
                    panels[title][curve, name].append((report["iteration"], value))
    return {title: panel for title, panel in panels.items() if panel}


def _draw_panel(
    axes: Any, title: str, panel: Panel, runs: Sequence[Run], colors: dict[object, str]
) -> None:
    names = list(dict.fromkeys(name for _, name in panel))
    lines, labels = [], []
    for (curve, name), points in sorted(panel.items(), key=lambda item: _order(item[0][0])):
        run, phase = curve
        is_test = phase != "train"
        color = colors.setdefault(run if len(runs) > 1 else phase, f"C{len(colors) % 10}")
        lines += axes.plot(
            *zip(*points, strict=True),
            color=color,
            linestyle=("-", "--", ":", "-.")[names.index(name) % 4],
            linewidth=1.8 if is_test else 1.2,
            alpha=0.5 if len(runs) > 1 and not is_test and title != "learning rate" else 1,
            marker="o" if len(points) <= (_MOST_MARKERS if is_test else 1) else "",
            markersize=3.5,
        )
        label = f"{runs[run].name}: " * (len(runs) > 1) + f"{phase} {name}".strip()
        labels.append(printable(label))
    values = np.array([value for points in panel.values() for _, value in points], float)
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() > _WIDE_RANGE * np.median(values):
        axes.set_yscale("log")
    axes.set(title=title, xlabel="iteration")
    axes.locator_params("x", nbins=6, integer=True)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if labels != ["train"]:
        # Set afterwards: matplotlib would hide a name that starts with _, and typeset one with $.
        legend = axes.legend(lines, ["label"] * len(lines), frameon=False, fontsize="small")
        legend.set_in_layout(False)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False)


def _order(curve: Curve) -> tuple[int, bool, str]:
    return curve[0], curve[1] != "train", curve[1]
