"""Each class's accuracy and IoU, from the counts of a whole test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpicaffe.layers.confusion import ClassScorer, Confusion
from mpicaffe.log import log
from mpicaffe.net import Net

_WORST = 10  # the classes in a shortened table


def class_names(net: Net, layer: ClassScorer) -> list[str]:
    """The layer's own, or else those that a source of the net has, or else numbers."""
    classes = layer.score_shape[1]
    if layer.class_names:
        return layer.class_names
    stored = {name: source.class_names() for name, source in net.data_layers.items()}
    if fitting := [names for names in stored.values() if len(names) == classes]:
        return fitting[0]
    for name, names in stored.items():
        if names:
            log.warning(
                'The %d class names of "%s" are ignored: "%s" scores %d classes',
                *(len(names), name, layer.param.name, classes),
            )
    return list(map(str, range(classes)))


def empty_scores(layer: ClassScorer) -> "ClassScores":
    """Before any batch, for the names that the scores will have."""
    nothing = Confusion.of(layer.score_shape[1], np.empty(0, int))
    return ClassScores(layer.param.top[0], [], nothing, layer.top_k == 1)


@dataclass
class ClassScores:
    """A class without labels has no accuracy, and no IoU unless it was guessed. Those are NaN, and
    are left out of the means.
    """

    name: str  # the layer's first top
    names: list[str]
    confusion: Confusion
    has_iou: bool  # which needs one guess for each label

    def __post_init__(self) -> None:
        self.counts = counts = self.confusion.by_class()
        with np.errstate(invalid="ignore"):
            self.accuracy, self.iou = counts.hits / counts.labels, counts.hits / counts.unions

    def means(self) -> dict[str, np.ndarray]:
        means = {"mean_per_class": self.accuracy} | ({"mean_iou": self.iou} if self.has_iou else {})
        return {f"{self.name}/{kind}": _mean(values) for kind, values in means.items()}

    def by_class(self) -> dict[str, np.ndarray]:
        kinds = {"": self.accuracy} | ({"iou/": self.iou} if self.has_iou else {})
        return {
            f"{self.name}/{kind}class{index}": value
            for kind, values in kinds.items()
            for index, value in enumerate(values[:, None])
        }

    def table(self, most: int | None = None) -> Iterator[str]:
        """Lines for the log. Of more classes than `most`, it has only the worst."""
        shown, which = np.arange(len(self.names)), "by class"
        if most is not None and len(shown) > most:
            shown = np.argsort(self.accuracy, kind="stable")[:_WORST]
            which = f"in its {_WORST} worst classes of {len(self.names)}"
        columns = {"accuracy": self.accuracy} | ({"IoU": self.iou} if self.has_iou else {})
        yield f'"{self.name}" {which}:'
        yield f"{'class':>9}{'labels':>12}{''.join(f'{title:>10}' for title in columns)}"
        for index in shown.tolist():
            cells = "".join(f"{_share(values[index]):>10}" for values in columns.values())
            name = "" if self.names[index] == str(index) else f"  {repr(self.names[index])[1:-1]}"
            yield f"{index:>9}{self.counts.labels[index]:>12.0f}{cells}{name}"


def _share(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.4f}"


def _mean(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    return np.array([known.mean() if len(known) else np.nan])
