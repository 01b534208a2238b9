"""Counting which class is taken for which. Counts add up over batches and ranks; shares do not."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpicaffe.data.class_names import read_class_names
from mpicaffe.errors import require
from mpicaffe.layers.labels import LabelledLayer


class ClassCounts(NamedTuple):
    """One element for each class, on the host or on the device."""

    hits: np.ndarray
    labels: np.ndarray
    guesses: np.ndarray

    @property
    def unions(self) -> np.ndarray:
        return self.labels + self.guesses - self.hits


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix without its zeros, since a net may have 100,000 classes."""

    classes: int
    cells: np.ndarray  # label * classes + guess
    counts: np.ndarray

    @classmethod
    def of(cls, classes: int, cells: np.ndarray) -> "Confusion":
        """From `ClassScorer.cells`, on the host."""
        if classes**2 <= cells.size:  # quicker than sorting all pixels
            counts = np.bincount(cells.ravel())
            cells, counts = counts.nonzero()[0], counts[counts > 0]
        else:
            cells, counts = np.unique(cells, return_counts=True)
        is_counted = cells < classes**2
        return cls(classes, cells[is_counted], counts[is_counted].astype(float))

    def __add__(self, other: "Confusion") -> "Confusion":
        cells, places = np.unique(np.append(self.cells, other.cells), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        return Confusion(self.classes, cells, counts)

    def __mul__(self, factor: float) -> "Confusion":
        return replace(self, counts=self.counts * factor)

    def by_class(self) -> ClassCounts:
        (labels, guesses), counts = np.divmod(self.cells, self.classes), self.counts.round()
        return ClassCounts(
            np.bincount(labels, counts * (labels == guesses), self.classes),
            np.bincount(labels, counts, self.classes),
            np.bincount(guesses, counts, self.classes),
        )

    def matrix(self) -> np.ndarray:
        """A row for each label, and a column for each guess."""
        matrix = np.zeros((self.classes, self.classes), np.int64)
        matrix.flat[self.cells] = self.counts.round()
        return matrix


class ClassScorer(LabelledLayer):
    """A layer that scores guesses of classes, and whose counts a test adds up."""

    per_class = False  # whether a test gives each class's scores
    class_names: list[str] | None = None
    top_k = 1  # above 1, a guess is the label whenever that is among the best
    cells: np.ndarray  # of the last batch of a test, if it `is_counted`

    @property
    def is_counted(self) -> bool:
        return self.per_class

    def name_classes(self, path: str) -> None:
        names, classes = read_class_names(path), self.score_shape[1]
        require(
            len(names) == classes,
            f'{path}: names {len(names)} classes, but "{self.param.name}" scores {classes}',
        )
        self.class_names = names

    def tops_from(self, counts: ClassCounts) -> dict[int, np.ndarray]:
        """By their index, the tops that a test takes from its counts, and does not average."""
        return {}

    def find_cells(
        self, labels: np.ndarray, guesses: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        """Each label's place in the flat matrix. Ignored labels lie one past its end."""
        classes = self.score_shape[1]
        return self.xp.where(counted, labels * classes + guesses, classes**2)

    def confusion(self) -> Confusion:
        return Confusion.of(self.score_shape[1], self.engine.to_host(self.cells))
