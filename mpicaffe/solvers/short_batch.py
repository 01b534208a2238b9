"""The last batch of an exact test, which has fewer records than the others.

Most nets just run it. One that has its batch size written in gets it filled up with copies of a
record. A batch of nothing but those copies then shows what they have added, which is taken off.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError
from mpicaffe.net import Net
from mpicaffe.net.plan import Step
from mpicaffe.solvers.evaluators import Evaluator, MeanOutputs, Outputs, Sums, read_outputs

_ADVICE = "give a batch_size that divides the number of records"


class Measured(NamedTuple):
    loss: float
    outputs: Outputs
    part: Any  # the evaluator's
    warning: str = ""  # for rank 0 to log


class ShortBatch:
    """Reads the batch. `measure` then takes the place of the net's forward pass."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._net = evaluator, evaluator.net
        net, self._share = self._net, self._net.cursor.share
        layers = [layer for layer in net.data_layers.values() if layer.reads_once]
        reading = [step for step in net.steps if step.head.layer in layers]
        self._steps = [step for step in net.steps if step.head.layer not in layers]
        # A unit is the records that go together, such as a clip's frames and its one label.
        self._units = math.gcd(*(layer.batch_size for layer in layers))
        self._real = int(self._units * self._share)
        self._data: dict[Blob, np.ndarray] = {}
        self._has_rows = True  # whether the first axis of each top counts its records
        for step in reading:
            net.runner.forward_steps([step])
            self._keep(step.head.layer, step.head.top)

    def measure(self) -> Measured:
        can_pad = self._has_rows and isinstance(self._evaluator, MeanOutputs)
        measured = None
        try:
            if not (can_pad and _folds_batch(self._net)):
                measured = self._as_it_is()
        except Exception as error:  # a user's layer may raise anything; other faults will recur
            if not can_pad:
                advice = f"that was the test's last batch, which is short: {_ADVICE}"
                if isinstance(error, UserError):
                    raise UserError(f"{error}; {advice}") from None
                error.add_note(advice)
                raise
            for step in self._steps:
                step.head.shaped_for = None  # the error may have left it half reshaped
        measured = measured or self._padded()
        self._net.end_forward()
        return measured

    def _keep(self, layer: Any, top: list[Blob]) -> None:
        for blob in top:
            self._has_rows &= blob.shape[:1] == (layer.batch_size * self._share,)
            self._data[blob] = layer.engine.to_host(blob.values.read()).reshape(blob.shape).copy()

    def _as_it_is(self) -> Measured:
        loss, outputs = self._forward(), read_outputs(self._net)
        return Measured(loss, outputs, self._evaluator.measure_short(outputs, self._share))

    def _padded(self) -> Measured:
        evaluator, units, real = self._evaluator, self._units, self._real
        fill, order = float(1 - self._share), np.arange(units)
        writers = [step.head.name for step in self._steps if _is_writer(step)]
        padded, rows = self._pass(np.where(order < real, order, 0))
        copies, _ = self._pass(np.zeros(units, int))
        part, warning = padded + copies * -fill, ""
        # If records do not affect each other, another order and other copies give the same.
        shuffled, _ = self._pass(np.random.RandomState(0).permutation(order).clip(max=real - 1))
        others, _ = self._pass(np.full(units, real - 1))
        if not _agree(evaluator, padded + others * fill, shuffled + copies * fill):
            part = padded * float(self._share)
            warning = (
                f"The test is not exact: {self._net.origin} takes no short batch, so copies of a "
                f"record have filled the last one, and they affect the others; {_ADVICE}"
            )
        elif writers:
            warning = (
                f'The layer "{writers[0]}" has also got the copies of a record that filled the '
                f"test's last batch; {_ADVICE}"
            )
        assert isinstance(evaluator, MeanOutputs)
        part.outputs |= evaluator.measure_short(rows, self._share).outputs
        part.outputs = {name: part.outputs[name] for name in self._net.outputs}
        means = evaluator.evaluate([part], 0)
        outputs = {name: means.scores[name] for name in part.outputs} | rows
        return Measured(means.loss, outputs, part, warning)

    def _pass(self, order: np.ndarray) -> tuple[Sums, Outputs]:
        """Run a full batch of those units. Outputs with rows for each unit are given apart."""
        engine = self._net.context.engine
        for blob, array in self._data.items():
            batch = array.reshape(self._real, -1)[order].reshape(-1, *array.shape[1:])
            blob.reshape(*batch.shape, layout=blob.layout)
            blob.values.write()[...] = engine.from_host(batch)
        self._forward()
        outputs = read_outputs(self._net)
        rows = {
            name: values[: int(len(values) * self._share)]
            for name, values in outputs.items()
            if values.ndim and len(values) % self._units == 0
        }
        others = {name: values for name, values in outputs.items() if name not in rows}
        return self._evaluator.measure(others), rows

    def _forward(self) -> float:
        losses = []
        for step in list(self._steps):
            losses += self._net.runner.forward_steps([step])
            if _is_writer(step):  # once is enough
                self._steps.remove(step)
        loss = sum(losses, 0.0)
        return loss if isinstance(loss, float) else float(self._net.context.engine.to_host(loss))


def _is_writer(step: Step) -> bool:
    return not step.head.top and step.head.layer.param.type != "Silence"


def _folds_batch(net: Net) -> bool:
    """Whether a Reshape might take a short batch without an error, and mix its records up."""
    sizes = {layer.batch_size for layer in net.data_layers.values()}
    for options in (node.layer.param.reshape_param for node in net.nodes):
        dims = options.shape.dim
        if not options.axis and dims and dims[0] and (dims[0] > 0 or sizes.intersection(dims)):
            return True
    return False


def _agree(evaluator: Evaluator, *parts: Sums) -> bool:
    first, second = (
        np.concatenate([[each.loss], *each.scores.values()])
        for each in (evaluator.evaluate([part], 0) for part in parts)
    )
    return np.allclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True)
