"""Scaling, weight decay and the step of any update rule, in one pass over the parameters."""

import threading
from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import kernel, parts_for, share, subroutine
from mpicaffe.engines.cpu.simd import LANES, fma, splat, sqrt, store, where
from mpicaffe.engines.cpu.streaming import read
from mpicaffe.engines.operations import Segment, Table

_RULES = get_args(operations.UpdateRule)
_SGD, _NESTEROV, _ADAGRAD, _RMSPROP, _ADADELTA, _ADAM, _ADAMW = range(len(_RULES))


Rule = tuple[int, float, float, float, bool, bool]  # an UpdateSpec's fields


class Update(operations.BucketUpdate):
    name = "compiled"

    def tabulate(self, segments: Sequence[Segment]) -> Table:
        bounds = np.array([(start, start + size) for start, size, _, _ in segments], np.int64)
        multipliers = np.array([segment[2:] for segment in segments], np.float64)
        return bounds.reshape(-1, 2), multipliers.reshape(-1, 2)

    def apply_table(
        self,
        table: Table,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
        overflowed: ndarray | None = None,
        addend: ndarray | None = None,
    ) -> None:
        assert overflowed is None, "only a GPU scales its loss"
        spec = self.spec
        numbers = (spec.momentum, spec.square_decay, spec.delta)
        rule = (_RULES.index(spec.rule), *numbers, spec.l1, spec.keep_step)
        addend = gradient[:0] if addend is None else addend
        arrays = (weights, gradient, addend, history[0], history[-1])
        _update(_parts(self.engine, weights), *table, *arrays, rule, scale, decay, rate)


class Average(operations.Average):
    name = "compiled"

    def apply(self, average: ndarray, values: ndarray) -> None:
        _average(_parts(self.engine, values), average, values, 1 - self.spec.decay)


def _parts(engine: Engine, weights: ndarray) -> int:
    """On a thread of its own an update runs beside backward, which has the other cores."""
    alone = threading.current_thread() is threading.main_thread()
    return parts_for(engine, len(weights)) if alone else 1


@kernel
def _average(part: int, parts: int, average: ndarray, values: ndarray, weight: float) -> None:
    low, high = share(-(-len(values) // LANES), part, parts)
    for i in range(low * LANES, high * LANES, LANES):
        rest = len(values) - i
        old = read(average, i, rest)
        store(average, i, fma(read(values, i, rest) - old, weight, old), rest)


@kernel
def _update(
    part: int,
    parts: int,
    bounds: ndarray,
    multipliers: ndarray,
    weights: ndarray,
    gradient: ndarray,
    addend: ndarray,
    first: ndarray,
    second: ndarray,
    rule: Rule,
    scale: float,
    decay: float,
    rate: float,
) -> None:
    low, high = share(-(-len(weights) // LANES), part, parts)
    for segment in range(len(bounds)):
        place = max(bounds[segment, 0], low * LANES), min(bounds[segment, 1], high * LANES)
        numbers = scale, decay * multipliers[segment, 1], rate * multipliers[segment, 0]
        _update_segment(place, weights, gradient, addend, first, second, rule, numbers)


@subroutine
def _update_segment(
    place: tuple[int, int],
    weights: ndarray,
    gradient: ndarray,
    addend: ndarray,
    first: ndarray,
    second: ndarray,
    settings: Rule,
    numbers: tuple[float, float, float],
) -> None:
    rule, momentum, square_decay, delta, l1, keep_step = settings
    (start, stop), (scale, decay, rate) = place, numbers
    for i in range(start, stop, LANES):
        rest = stop - i
        w, h = read(weights, i, rest), read(first, i, rest)
        penalty = where(w > 0, 1, where(w < 0, -1, splat(weights, 0))) if l1 else w
        g = read(gradient, i, rest)
        if len(addend):
            g += read(addend, i, rest)
        g = g * scale if rule == _ADAMW else fma(penalty, decay, g * scale)
        if rule == _SGD:
            h = step = fma(h, momentum, g * rate)
        elif rule == _NESTEROV:
            carried = h * momentum
            h = fma(g, rate, carried)
            step = h * (1 + momentum) - carried
        elif rule == _ADADELTA:
            h = fma(h, momentum, g * g * (1 - momentum))
            moved = read(second, i, rest)
            change = g * sqrt((moved + delta) / (h + delta))
            store(second, i, fma(moved, momentum, change * change * (1 - momentum)), rest)
            step = change * rate
        elif rule >= _ADAM:
            h = fma(h, momentum, g * (1 - momentum))
            squares = fma(read(second, i, rest), square_decay, g * g * (1 - square_decay))
            store(second, i, squares, rest)
            step = h * rate / (sqrt(squares) + delta)
            if rule == _ADAMW:
                step = fma(penalty, decay * rate, step)
        else:
            h = (
                fma(g, g, h)
                if rule == _ADAGRAD
                else fma(h, square_decay, g * g * (1 - square_decay))
            )
            step = g * rate / (sqrt(h) + delta)
        store(first, i, h, rest)
        if keep_step:
            store(gradient, i, step, rest)
        store(weights, i, w - step, rest)
