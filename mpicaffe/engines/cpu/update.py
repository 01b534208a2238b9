"""Scaling, weight decay and the step of any update rule, in one pass over the parameters."""

import threading
from collections.abc import Sequence
from typing import get_args

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.elementwise import own_vectors
from mpicaffe.engines.cpu.jit import kernel, parts_for
from mpicaffe.engines.cpu.simd import fma, splat, sqrt, store, where
from mpicaffe.engines.cpu.streaming import read

_RULES = get_args(operations.UpdateRule)
_SGD, _NESTEROV, _ADAGRAD, _RMSPROP, _ADADELTA, _ADAM = range(len(_RULES))


class Update(operations.Update):
    name = "compiled"

    def apply(
        self,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
    ) -> None:
        spec = self.spec
        rule = (_RULES.index(spec.rule), spec.momentum, spec.square_decay, spec.delta)
        # On a thread of its own it runs beside backward, which has the other cores.
        alone = threading.current_thread() is threading.main_thread()
        parts = parts_for(self.engine, len(weights)) if alone else 1
        arrays = (weights, gradient, history[0], history[-1])
        _update(parts, *arrays, rule, scale, decay, spec.l1, rate, spec.keep_step)


@kernel
def _update(
    part: int,
    parts: int,
    weights: ndarray,
    gradient: ndarray,
    first: ndarray,
    second: ndarray,
    settings: tuple[int, float, float, float],
    scale: float,
    decay: float,
    l1: bool,
    rate: float,
    keep_step: bool,
) -> None:
    rule, momentum, square_decay, delta = settings
    for i in own_vectors(len(weights), part, parts):
        rest = len(weights) - i
        w, h = read(weights, i, rest), read(first, i, rest)
        penalty = where(w > 0, 1, where(w < 0, -1, splat(weights, 0))) if l1 else w
        g = fma(penalty, decay, read(gradient, i, rest) * scale)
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
        elif rule == _ADAM:
            h = fma(h, momentum, g * (1 - momentum))
            squares = fma(read(second, i, rest), square_decay, g * g * (1 - square_decay))
            store(second, i, squares, rest)
            step = h * rate / (sqrt(squares) + delta)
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
