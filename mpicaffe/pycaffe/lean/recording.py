"""What it takes to run a pass again, whatever has happened to the net since."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager

from mpicaffe.core.blob import Blob
from mpicaffe.core.memento import Memento, remember
from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Shape
from mpicaffe.layers.base import Layer
from mpicaffe.net import Net
from mpicaffe.net.plan import Step


class Recording:
    """Of a forward pass and any backward pass after it, as far as they have got.

    It has the weights, the cursor, and the results of the steps that must not run twice.
    """

    def __init__(self, net: Net, blobs: Sequence[Blob], pool: Pool, *, by_hand: bool) -> None:
        self.by_hand = by_hand
        self.loss_weights = dict(net.runner.loss_weights)
        self.shapes: list[Shape] | None = None  # of the blobs, once forward is over
        # Forward has run the layers before the one index, and backward those from the other on.
        self.forward_stop, self.backward_stop = 0, len(net.nodes)
        self.has_backward = False
        self._blobs, self._pool = blobs, pool
        self._cursor, self._position = net.cursor, dict(vars(net.cursor))
        self._weights: dict[Layer, list[tuple[Shape, Memento]]] = {}
        self._values: dict[Step, dict[Blob, Memento]] = {}
        self._grads: dict[Step | None, dict[Blob, Memento]] = {}  # None: before backward

    def keep_weights(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            self._weights[layer] = [(b.shape, remember(b.values, self._pool)) for b in layer.blobs]

    def keep_values(self, step: Step) -> None:
        # A user's layer may write to its bottoms too.
        blobs = step.writes if step.head.layer.is_built_in else {*step.writes, *step.reads}
        self._values[step] = {blob: remember(blob.values, self._pool) for blob in blobs}

    def keep_grads(self, step: Step | None, blobs: Iterable[Blob]) -> None:
        self._grads[step] = {blob: remember(blob.grads, self._pool) for blob in blobs}

    def restore_values(self, step: Step) -> None:
        for blob, memento in self._values[step].items():
            _reshape(blob, memento.shape)
            memento.restore(blob.values)

    def restore_grads(self, step: Step | None) -> None:
        for blob, memento in self._grads.get(step, {}).items():
            if blob.shape == memento.shape:
                memento.restore(blob.grads)

    @contextmanager
    def staged(self, wanted: Set[Storage]) -> Iterator[None]:
        """Meanwhile the net is as the pass found it. Only the `wanted` keep what they are given."""
        others = {side for blob in self._blobs for side in (blob.values, blob.grads)} - wanted
        with ExitStack() as undo:
            for storage in others:
                undo.enter_context(storage.set_aside())
            shapes = self.shapes or [blob.shape for blob in self._blobs]
            for blob, shape in zip(self._blobs, shapes, strict=True):
                undo.callback(_reshape, blob, blob.shape)
                _reshape(blob, shape)
            undo.callback(vars(self._cursor).update, dict(vars(self._cursor)))
            vars(self._cursor).update(self._position)
            for layer, weights in self._weights.items():
                undo.callback(setattr, layer, "blobs", layer.blobs)
                layer.blobs = [_stand_in(layer, index, *each) for index, each in enumerate(weights)]
            yield


def _stand_in(layer: Layer, index: int, shape: Shape, memento: Memento) -> Blob:
    """For a parameter, with a gradient of its own."""
    blob = Blob(layer.engine)
    blob.reshape(*memento.shape)
    if layer.is_statistic(index):  # forward changes it
        memento.restore(blob.values)
    else:
        memento.lend(blob.values)
    blob.reshape(*shape)  # it may be shared with a layer of another shape
    return blob


def _reshape(blob: Blob, shape: Shape) -> None:
    if blob.shape != shape:
        blob.reshape(*shape, layout=blob.layout)
