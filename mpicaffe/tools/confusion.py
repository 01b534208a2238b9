"""A test's confusion matrix, as a table or as a picture."""

import csv
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import import_extra, require
from mpicaffe.solvers.class_scores import ClassScores
from mpicaffe.tools.output import check_free, new_file, printable

MOST_CLASSES = 5000
_FORMATS = ("csv", "png", "svg", "pdf")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Up to so many classes, each cell shows its count, and each row its name.
_MOST_NUMBERED, _MOST_NAMED = 21, 100
_MISTAKES = 20
_NAME_LENGTH = 24


def check_paths(paths: Sequence[str], *, overwrite: bool) -> None:
    """To fail before a long test, not after it."""
    for path in paths:
        require(_kind(path) in _FORMATS, f"{path}: the name must end in .csv, .png, .svg or .pdf")
        check_free(path, overwrite=overwrite)
        if _kind(path) != "csv":
            import_extra("matplotlib", "plot", "a picture of the confusion matrix")


def write_confusion(scores: ClassScores, path: str) -> None:
    with new_file(path, overwrite=True) as partial:
        if _kind(path) == "csv":
            _write_table(scores, partial)
        else:
            _draw(scores, partial, _kind(path))


def _kind(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _write_table(scores: ClassScores, path: str) -> None:
    # A spreadsheet would run such a name, and needs the byte order mark to read UTF-8.
    names = ["'" * name.startswith(_FORMULA_STARTS) + name for name in scores.names]
    with open(path, "w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        table.writerow(["label \\ guess", *names])
        for name, row in zip(names, scores.confusion.matrix(), strict=True):
            table.writerow([name, *row.tolist()])


def _draw(scores: ClassScores, path: str, kind: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    names = [_shortened(printable(name)) for name in scores.names]
    side = min(14, max(6, 3 + 0.42 * len(names)))
    style: Any = {"svg.fonttype": "none", "text.usetex": False, "text.parse_math": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(side + 7, side), dpi=110, layout="constrained")
        left, right = figure.subfigures(1, 2, width_ratios=(side + 1, 6))
        matrix = scores.confusion.matrix()
        _draw_matrix(left.subplots(), matrix, names, side)
        _draw_mistakes(right.subplots(), matrix, names)
        means = (f"{name} = {value.item():.4f}" for name, value in scores.means().items())
        figure.suptitle(printable(f"{matrix.sum():,} labels;  {',  '.join(means)}"))
        figure.savefig(path, format=kind)


def _draw_matrix(axes: Any, matrix: np.ndarray, names: list[str], inches: float) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, PowerNorm

    classes, shares = len(matrix), matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    rows, columns = matrix.nonzero()
    # The root lets a mistake that is made once in a hundred show beside the diagonal.
    palest = 0 if classes <= _MOST_NAMED else 0.3  # a small dot needs more colour
    shades = ListedColormap(colormaps["YlGnBu"](np.linspace(palest, 1, 256)))
    colors = {"cmap": shades, "norm": PowerNorm(0.5, 0, 1)}
    if classes <= _MOST_NAMED:
        image = axes.imshow(np.ma.masked_equal(shares, 0), interpolation="nearest", **colors)
        size = min(10, 45 * inches / classes)
        axes.set_xticks(range(classes), names, rotation=90, fontsize=size)
        axes.set_yticks(range(classes), names, fontsize=size)
    else:  # cells may be smaller than pixels, so they are dots, with the strongest on top
        order = shares[rows, columns].argsort()
        rows, columns, width = rows[order], columns[order], max(2.5, 60 * inches / classes)
        dots = {"s": width**2, "marker": "s", "linewidths": 0, "rasterized": True}
        image = axes.scatter(columns, rows, c=shares[rows, columns], **dots, **colors)
        axes.set(xlim=(-0.5, classes - 0.5), ylim=(classes - 0.5, -0.5), aspect="equal")
    for row, column in zip(rows, columns, strict=True) if classes <= _MOST_NUMBERED else ():
        color = "white" if shares[row, column] > 0.3 else "black"
        text = _short_count(matrix[row, column])
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=color)
    axes.set(xlabel="guess", ylabel="label")
    ticks = [0, 0.01, 0.05, 0.1, 0.25, 0.5, 1]
    axes.figure.colorbar(image, shrink=0.6, ticks=ticks, label="share of the row")


def _draw_mistakes(axes: Any, matrix: np.ndarray, names: list[str]) -> None:
    """The most frequent ones, by name: all that can be read of a large matrix."""
    rows, columns = np.nonzero(matrix - np.diag(matrix.diagonal()))
    worst = np.argsort(-matrix[rows, columns], kind="stable")[:_MISTAKES]
    rows, columns = rows[worst], columns[worst]
    counts = matrix[rows, columns]
    pairs = [f"{names[row]} → {names[column]}" for row, column in zip(rows, columns, strict=True)]
    axes.bar_label(axes.barh(range(len(pairs)), counts), map(_short_count, counts), padding=2)
    axes.set_yticks(range(len(pairs)), pairs, fontsize=9)
    axes.set(
        title="most frequent mistakes\n(label → guess)" if pairs else "no mistakes",
        xticks=[],
        ylim=(_MISTAKES, -1),
    )
    axes.margins(x=0.25)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def _short_count(count: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 10 * size:
            return f"{count / size:.0f}{unit}"
    return str(count)
