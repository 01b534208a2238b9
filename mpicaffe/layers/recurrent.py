"""What LSTM and RNN share, and RNN.

Bottoms: x (steps, streams, ...), cont (steps, streams), optionally an input (streams, ...) that
all steps see, and with `expose_hidden` the first states. A cont of 0 starts a new sequence.
"""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.core.storage import Storage
from mpicaffe.engines.operations.pointwise import ActivationSpec
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.carried_state import CarriedState
from mpicaffe.layers.gradients import learn_bias
from mpicaffe.layers.labels import refuse_gradient
from mpicaffe.layers.needs import LayerState, Needs

Arrays = Sequence[np.ndarray]


class Recurrent(Layer):
    """Only the product with the previous hidden state is taken step by step. The other products,
    and all the weights' gradients, are taken for all steps at once.
    """

    reads = ("recurrent_param",)
    states: int  # the hidden state, and any others
    gates: int  # sums for each unit

    def step(self, t: int, sums: np.ndarray, cont: np.ndarray, states: Arrays) -> None:
        """Set row t + 1 of each state. What it leaves in `sums` is passed to `step_back`."""
        raise NotImplementedError

    def step_back(
        self, t: int, sums: np.ndarray, states: Arrays, dstates: Arrays, dsums: np.ndarray
    ) -> None:
        """Set `dsums`, and take the gradients of all but the hidden state one step back."""
        raise NotImplementedError

    def emit(self, hidden: np.ndarray, y: np.ndarray) -> None:
        y[...] = hidden

    def emit_back(self, hidden: np.ndarray, dy: np.ndarray) -> np.ndarray:
        return dy

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.recurrent_param
        require(options.num_output > 0, "num_output is missing")
        self.report_ignored(options, ["debug_info"], "there is no unrolled net to report on")
        exposed = self.states * options.expose_hidden
        require(
            len(bottom) - exposed in (2, 3) and len(top) == 1 + exposed,
            f"with expose_hidden: {str(options.expose_hidden).lower()} it takes {2 + exposed} or "
            f"{3 + exposed} bottoms and {1 + exposed} top(s), not {len(bottom)} and {len(top)}",
        )
        self.units, self._has_static = options.num_output, len(bottom) - exposed == 3
        width, fill = self.gates * self.units, options.weight_filler
        self.add_parameter(width, math.prod(bottom[0].shape[2:]), filler=fill)
        self.add_parameter(width, filler=options.bias_filler)
        if self._has_static:
            self.add_parameter(width, math.prod(bottom[2].shape[1:]), filler=fill)
        self._feedback = len(self.blobs)
        self.add_parameter(width, self.units, filler=fill)
        self._carried = [Storage(self.engine) for _ in range(self.states - exposed)]
        self._buffers: dict[str, Storage] = {}

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, found = bottom[0].shape, self.describe_bottoms(bottom)
        require(
            len(shape) >= 2 and bottom[1].shape == shape[:2],
            f"needs steps x streams x inputs, and steps x streams markers, but {found}",
        )
        require(all(blob.count for blob in bottom), f"a bottom is empty: {found}")
        self._steps, self._streams = shape[:2]
        inputs = self.blobs[0].shape[1]
        require(math.prod(shape[2:]) == inputs, f"{found}, but the weights are for {inputs} inputs")
        if self._has_static:
            wanted = (self._streams, self.blobs[2].shape[1])
            require(
                bottom[2].shape and bottom[2].around(0)[1:] == wanted,
                f"needs a static input of {format_shape(wanted)}, but {found}",
            )
        state = (1, self._streams, self.units)
        require(
            all(blob.shape == state for blob in bottom[2 + self._has_static :]),
            f"needs first states of {format_shape(state)}, but {found}",
        )
        for storage in self._carried:
            if storage.shape != state[1:]:
                storage.clear()
                storage.resize(state[1:])
        top[0].reshape(*shape[:2], self.units)
        for blob in top[1:]:
            blob.reshape(*state)

    def carried_state(self) -> list[np.ndarray]:
        return [storage.modify() for storage in self._carried]

    def needs_of_ranks(self) -> Needs:
        # The ranks agree in each pass on whether a sequence goes on.
        return Needs.EARLIER_BATCHES | Needs.OTHER_RANKS if self._carried else Needs.NOTHING

    def create_state(self) -> LayerState | None:
        return CarriedState(self) if self._carried else None

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index != 1

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        matmul, sums = self.engine.matmul, self.buffer("sums", self.gates)
        matmul(self._inputs(bottom), self.parameter(0).T, rows(sums), self.parameter(1))
        if self._has_static:
            shared = self.xp.empty_like(sums[0])
            matmul(bottom[2].values.read().reshape(len(shared), -1), self.parameter(2).T, shared)
            sums += shared
        states, previous = self._states(), self.buffer("previous")
        exposed = [blob.values.read()[0] for blob in bottom[2 + self._has_static :]]
        for history, first in zip(states, exposed or self.carried_state(), strict=True):
            history[0] = first
        cont, feedback = bottom[1].values.read()[..., None], self.parameter(self._feedback).T
        if self._steps > 1:
            feedback = self.engine.pack(feedback)
        for t, step_sums in enumerate(sums):
            self.xp.multiply(states[0][t], cont[t], out=previous[t])
            matmul(previous[t], feedback, step_sums, step_sums)
            self.step(t, step_sums, cont[t], states)
        exposed = [blob.values.write()[0] for blob in top[1:]]
        for history, last in zip(states, exposed or self.carried_state(), strict=True):
            last[...] = history[-1]
        self.emit(states[0][1:], top[0].values.write())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 1)
        xp, states, sums = self.xp, self._states(), self.buffer("sums", self.gates)
        dsums, cont = self.buffer("dsums", self.gates), bottom[1].values.read()[..., None]
        dhidden = self.emit_back(states[0][1:], top[0].grads.read())
        dstates = [blob.grads.read()[0].copy() for blob in top[1:]]
        dstates = dstates or [xp.zeros_like(history[0]) for history in states]
        feedback = self.parameter(self._feedback)
        if self._steps > 2:
            feedback = self.engine.pack(feedback)
        for t in reversed(range(self._steps)):
            dstates[0] += dhidden[t]
            self.step_back(t, sums[t], states, dstates, dsums[t])
            if t or len(top) > 1:
                self.engine.matmul(dsums[t], feedback, dstates[0])
                dstates[0] *= cont[t]
        for index, gradient in zip(range(2 + self._has_static, len(bottom)), dstates, strict=False):
            if propagate_down[index]:
                bottom[index].grads.write()[0] = gradient

        self.learn_weights(self._feedback, rows(self.buffer("previous")), rows(dsums))
        learn_bias(self, 1, rows(dsums))
        self._project_back(0, rows(dsums), bottom, propagate_down)
        if self._has_static:
            self._project_back(2, dsums.sum(axis=0), bottom, propagate_down)

    def learn_weights(self, index: int, x: np.ndarray, dy: np.ndarray) -> None:
        if self.param_propagate_down[index]:
            with self.parameter_gradient(index) as gradient:
                self.engine.matmul(dy.T, x, gradient)

    def buffer(self, name: str, per_unit: int = 1, extra_steps: int = 0) -> np.ndarray:
        """Steps x streams x values, which last from forward to backward."""
        if name not in self._buffers:
            self._buffers[name] = Storage(self.engine)
        storage = self._buffers[name]
        storage.resize((self._steps + extra_steps, self._streams, per_unit * self.units))
        return storage.write()

    @property
    def forward_flops(self) -> int:
        counts = [blob.count * self._steps for blob in self.blobs if len(blob.shape) == 2]
        if self._has_static:
            counts[1] //= self._steps
        return 2 * self._streams * sum(counts)

    @property
    def implementation(self) -> str:
        return "matrix products"

    def _states(self) -> Arrays:
        return [self.buffer(f"state {index}", extra_steps=1) for index in range(self.states)]

    def _inputs(self, bottom: Blobs) -> np.ndarray:
        return bottom[0].values.read().reshape(self._steps * self._streams, -1)

    def _project_back(
        self, index: int, dy: np.ndarray, bottom: Blobs, propagate_down: Sequence[bool]
    ) -> None:
        """An input and its weights have the same index."""
        self.learn_weights(index, bottom[index].values.read().reshape(len(dy), -1), dy)
        if propagate_down[index]:
            dx = bottom[index].grads.write().reshape(len(dy), -1)
            self.engine.matmul(dy, self.parameter(index), dx)


def rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1])


@register_layer("RNN")
class RNN(Recurrent):
    """h = tanh(W_xh x + b_h + W_hh h), and the output is tanh(W_ho h + b_o)."""

    states = gates = 1
    saves = Saves(bottoms=MANY, tops=1)
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        options = self.param.recurrent_param
        self.add_parameter(self.units, self.units, filler=options.weight_filler)
        self.add_parameter(self.units, filler=options.bias_filler)
        self._tanh = self.engine.prepare(ActivationSpec("tanh"))

    def step(self, t: int, sums: np.ndarray, cont: np.ndarray, states: Arrays) -> None:
        self._tanh.forward(sums, states[0][t + 1])

    def step_back(
        self, t: int, sums: np.ndarray, states: Arrays, dstates: Arrays, dsums: np.ndarray
    ) -> None:
        self._tanh.backward(states[0][t + 1], dstates[0], dsums)

    def emit(self, hidden: np.ndarray, y: np.ndarray) -> None:
        self.engine.matmul(rows(hidden), self.parameter(-2).T, rows(y), self.parameter(-1))
        self._tanh.forward(y, y)
        self._y = y

    def emit_back(self, hidden: np.ndarray, dy: np.ndarray) -> np.ndarray:
        dsums, dhidden = rows(self.buffer("doutput")), self.buffer("dhidden")
        self._tanh.backward(rows(self._y), rows(dy), dsums)
        self.learn_weights(-2, rows(hidden), dsums)
        learn_bias(self, -1, dsums)
        self.engine.matmul(dsums, self.parameter(-2), rows(dhidden))
        return dhidden
