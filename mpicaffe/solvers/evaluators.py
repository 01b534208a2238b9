"""Evaluators turn the outputs of a net's batches into named scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import numpy as np

from mpicaffe.core.registry import Registry
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.needs import Needs
from mpicaffe.net import Net

Part = TypeVar("Part")
Outputs = dict[str, np.ndarray]

EVALUATORS: Registry[type["Evaluator"]] = Registry("evaluator")


@dataclass
class Evaluation:
    """What the log and the observers get."""

    loss: float
    scores: dict[str, np.ndarray]  # each is flat, and has a line in the log for each element
    loss_weights: dict[str, float] = field(default_factory=dict)  # of the scores that are losses
    details: Sequence[str] = ()  # lines for the log, which go before those of the scores

    def lines(self) -> Iterator[str]:
        for name, values in self.scores.items():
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
class _Sums:
    outputs: Outputs
    # By the index of a layer that divides by a count of labels: the sum of its results, and the
    # number of batches that had no label to count.
    gaps: dict[int, np.ndarray]
    batches: int = 1

    def __add__(self, other: "_Sums") -> "_Sums":
        for name, values in other.outputs.items():
            require(
                len(values) == len(self.outputs[name]),
                f'the output "{name}" changes size between batches, and cannot be averaged',
            )
        return _Sums(
            {name: sums + other.outputs[name] for name, sums in self.outputs.items()},
            {index: sums + other.gaps[index] for index, sums in self.gaps.items()},
            self.batches + other.batches,
        )


class MeanOutputs(Evaluator[_Sums]):
    """The default, and Caffe's only one: the mean over the batches of each output's elements."""

    is_additive = True

    def measure(self, outputs: Outputs) -> _Sums:
        net, to_host = self.net, self.net.context.engine.to_host
        gaps = {
            node.layer.index: np.array(
                [to_host(node.top[0].values.read()).sum(), to_host(node.layer.valid_labels) == 0],
                float,
            )
            for node, needs in net.sharding.needs.items()
            if Needs.LABEL_COUNTS in needs and net.is_result(node.top[0]) and net.cursor.is_test
        }
        return _Sums({name: values.ravel() for name, values in outputs.items()}, gaps)

    def evaluate(self, parts: Sequence[_Sums], loss: float) -> Evaluation:
        net, total = self.net, sum(parts[1:], parts[0])
        sums = dict(total.outputs)
        # A test batch whose labels are all ignored has no accuracy or loss, though its layer
        # gives 0. It gets the mean of the others.
        for index, (results, empty) in total.gaps.items():
            top = net.nodes[index].top[0]
            missing = results * empty / max(1, total.batches - empty)
            loss += missing * net.loss_weights.get(top, 0) / total.batches
            for name in (name for name, blob in net.outputs.items() if blob is top):
                sums[name] = sums[name] + missing
        means = {name: values / total.batches for name, values in sums.items()}
        weights = {name: net.loss_weights.get(blob, 0) for name, blob in net.outputs.items()}
        return Evaluation(loss, means, weights)
