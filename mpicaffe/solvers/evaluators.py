"""Evaluators turn the outputs of a net's batches into named scores."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import ClassVar, Generic, TypeVar

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.registry import Registry
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.confusion import ClassScorer, Confusion
from mpicaffe.net import Net
from mpicaffe.solvers.batch_weights import weigh
from mpicaffe.solvers.class_scores import ClassScores, class_names

Part = TypeVar("Part")
Outputs = dict[str, np.ndarray]

EVALUATORS: Registry[type["Evaluator"]] = Registry("evaluator")
_MOST_LOGGED_CLASSES = 40  # in each of a solver's tests


@dataclass
class Evaluation:
    """What the log and the observers get."""

    loss: float
    scores: dict[str, np.ndarray]  # each is flat, and has a line in the log for each element
    loss_weights: dict[str, float] = field(default_factory=dict)  # of the scores that are losses
    details: Sequence[str] = ()  # lines for the log, which go before those of the scores
    unlogged: Collection[str] = ()  # scores that have no line, because the details show them
    classes: Sequence[ClassScores] = ()

    def add_classes(self, scores: ClassScores, most_lines: int | None) -> None:
        by_class = scores.by_class()
        self.scores |= scores.means() | by_class
        self.details = [*self.details, *scores.table(most_lines)]
        self.unlogged, self.classes = {*self.unlogged, *by_class}, [*self.classes, scores]

    def lines(self) -> Iterator[str]:
        for name, values in self.scores.items():
            if name in self.unlogged:
                continue
            weight = self.loss_weights.get(name)
            for value in values:
                share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
                yield f"{name} = {value:g}{share}"


class Evaluator(ABC, Generic[Part]):
    """Each rank measures its own batches, and then evaluates the parts of all ranks.

    It keeps nothing between calls, because a test may be interrupted or start again.
    """

    # True if parts can be added with `+` in any order, as counts can. Only sums are kept then.
    is_additive: ClassVar[bool] = False
    # Whether the `test` command logs each batch's outputs, which has a line for every element.
    logs_batches: ClassVar[bool] = True

    def __init__(self, net: Net, solver: SolverParameter | None = None) -> None:
        """The `test` command has no solver."""
        self.net, self.solver = net, solver

    @classmethod
    def applies_to(cls, net: Net, solver: SolverParameter | None) -> bool:
        """Whether this evaluator, once registered, takes the place of the default."""
        return False

    @abstractmethod
    def measure(self, outputs: Outputs) -> Part:
        """What to keep of one batch. It must be picklable. `outputs` are copies in the blobs'
        shapes, which may differ between batches.
        """

    def measure_short(self, outputs: Outputs, share: Fraction) -> Part:
        """Likewise for the last batch of an exact test, which is that part of a full one."""
        return self.measure(outputs)

    @abstractmethod
    def evaluate(self, parts: Sequence[Part], loss: float) -> Evaluation:
        """`parts` are in the order of the batches, and `loss` is the mean over them."""


def create_evaluator(net: Net, solver: SolverParameter | None = None) -> Evaluator:
    kinds = (EVALUATORS[name] for name in EVALUATORS)
    return next((kind for kind in kinds if kind.applies_to(net, solver)), MeanOutputs)(net, solver)


def read_outputs(net: Net) -> Outputs:
    to_host = net.context.engine.to_host
    return {name: to_host(blob.values.read()).astype(float) for name, blob in net.outputs.items()}


@dataclass
class Sums:
    """Of weighted results. Each has two rows: its elements' sums, and their divisors."""

    outputs: dict[str, np.ndarray]
    losses: list[np.ndarray]
    confusions: list[Confusion]

    def __add__(self, other: "Sums") -> "Sums":
        for name, sums in other.outputs.items():
            require(
                sums.shape == self.outputs[name].shape,
                f'the output "{name}" changes size between batches, and cannot be averaged',
            )
        return Sums(
            {name: sums + other.outputs[name] for name, sums in self.outputs.items()},
            list(map(operator.add, self.losses, other.losses)),
            list(map(operator.add, self.confusions, other.confusions)),
        )

    def __mul__(self, factor: float) -> "Sums":
        return Sums(
            {name: sums * factor for name, sums in self.outputs.items()},
            [sums * factor for sums in self.losses],
            [confusion * factor for confusion in self.confusions],
        )


class MeanOutputs(Evaluator[Sums]):
    """The default: the mean over the batches of each output's elements, as in Caffe. A test takes
    the scores of classes from their counts instead.
    """

    is_additive = True

    def __init__(self, net: Net, solver: SolverParameter | None = None) -> None:
        super().__init__(net, solver)
        nodes = net.nodes if net.cursor.is_test else []
        self._makers = {node.top[0]: node.layer for node in nodes if node.top}
        self._losses = list(net.loss_weights) if nodes else []
        self._scorers = [
            (node.layer, node.top, class_names(net, node.layer) if node.layer.per_class else [])
            for node in nodes
            if isinstance(node.layer, ClassScorer) and node.layer.is_counted
        ]
        self._sizes = {name: blob.count for name, blob in net.outputs.items()}

    def measure(self, outputs: Outputs) -> Sums:
        return self.measure_short(outputs, Fraction(1))

    def measure_short(self, outputs: Outputs, share: Fraction) -> Sums:
        net, to_host = self.net, self.net.context.engine.to_host
        sums = {}
        for name, values in outputs.items():
            size = self._sizes[name]
            if share < 1 and values.size == size * share:
                # Each element is a record's, and the mean over the batches that have it.
                missing = size - values.size if net.cursor.round_size > 1 else 0
                sums[name] = np.pad(_rows(values, 1, 1), [(0, 0), (0, missing)])
            else:
                sums[name] = self._weighed(net.outputs[name], values, share)
        losses = [self._weighed(b, to_host(b.values.read()).sum(), share) for b in self._losses]
        return Sums(sums, losses, [layer.confusion() for layer, _, _ in self._scorers])

    def evaluate(self, parts: Sequence[Sums], loss: float) -> Evaluation:
        net, total = self.net, sum(parts[1:], parts[0])
        if self._losses:
            means = zip(self._losses, map(_mean, total.losses), strict=True)
            loss = sum(net.runner.loss_weights[blob] * mean.item() for blob, mean in means)
        weights = {name: net.loss_weights.get(blob, 0) for name, blob in net.outputs.items()}
        evaluation = Evaluation(loss, {k: _mean(v) for k, v in total.outputs.items()}, weights)
        outputs = {net.outputs[name]: name for name in total.outputs}
        for (layer, top, names), confusion in zip(self._scorers, total.confusions, strict=True):
            for index, values in layer.tops_from(confusion.by_class()).items():
                if top[index] in outputs:
                    evaluation.scores[outputs[top[index]]] = values
            if layer.per_class:
                scores = ClassScores(layer.param.top[0], names, confusion, layer.top_k == 1)
                evaluation.add_classes(scores, _MOST_LOGGED_CLASSES if self.solver else None)
        return evaluation

    def _weighed(self, blob: Blob, values: np.ndarray, share: Fraction) -> np.ndarray:
        maker, part = self._makers.get(blob), float(share)
        return _rows(values, *(weigh(maker, part) if maker else (part, part)))


def _rows(values: np.ndarray, factor: float, weight: float) -> np.ndarray:
    return np.stack([values.astype(float).ravel() * factor, np.full(values.size, weight, float)])


def _mean(sums: np.ndarray) -> np.ndarray:
    return sums[0] / np.where(sums[1], sums[1], 1)
