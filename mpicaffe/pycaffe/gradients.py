"""Gradients that a script asks for, and that backward skips without `force_backward`."""

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError, require
from mpicaffe.net import Net


class Diffs(dict[str, np.ndarray]):
    """What `backward` returns. It leaves out the gradients that were not computed."""

    def __init__(self, blobs: dict[str, Blob]) -> None:
        self._lacking = {name: blob.lacks_gradient for name, blob in blobs.items()}
        super().__init__({n: blob.diff for n, blob in blobs.items() if not self._lacking[n]})

    def __missing__(self, name: str) -> np.ndarray:
        raise UserError(self._lacking[name]) if name in self._lacking else KeyError(name)

    def __reduce__(self) -> tuple[type, tuple[dict[str, np.ndarray]]]:
        return dict, (dict(self),)


class Skipped:
    """The parts of a net that only `force_backward` would bring into a backward pass."""

    def __init__(self, net: Net) -> None:
        self._advice = f"{net.origin}: add `force_backward: true` to the net"
        self._does_nothing = not any(node.layer.needs_backward for node in net.nodes)
        self._names = {blob: name for name, blob in net.blobs.items()}
        self._unreached: set[Blob] = set()  # a loss depends on them, but they get no gradient
        self._unread: dict[Blob, int] = {}  # blobs whose diff backward ignores, with their layer
        if net.param.force_backward:
            return
        reached: set[Blob] = set()
        reachable: set[Blob] = set()
        # A user's layer may write all its bottoms' diffs, whether they are wanted or not.
        users = (node for node in net.nodes if not node.layer.is_built_in)
        written = {blob for node in users if node.layer.needs_backward for blob in node.bottom}
        for node in reversed(net.nodes):
            layer, stopped = node.layer, list(node.layer.param.propagate_down)
            if node.bottom and not layer.needs_backward:
                weights = zip(node.top, node.loss_weights, strict=True)
                tops = (blob for blob, weight in weights if not weight and blob not in reached)
                self._unread = dict.fromkeys(set(tops) - written, layer.index) | self._unread
            if any(node.loss_weights) or not reachable.isdisjoint(node.top):
                reachable.update(
                    blob
                    for index, blob in enumerate(node.bottom)
                    if layer.allows_forced_backward(index) and (not stopped or stopped[index])
                )
            pairs = zip(node.bottom, node.propagate_down, strict=True)
            reached.update(blob for blob, wanted in pairs if wanted)
        self._unreached = reachable - reached

    def require_useful(self, layers: range) -> None:
        """Refuse a backward pass through these layers that would ignore what the script wrote."""
        require(
            not self._does_nothing,
            f"{self._advice}: backward() would compute nothing, as no loss depends on a parameter",
        )
        for blob, layer in self._unread.items():
            if layer in layers and blob.grads.exposed and blob.grads.read().any():
                raise UserError(
                    f'{self._advice}: backward() would ignore the diff of "{self._names[blob]}", '
                    "as it does not lie between a parameter and a loss"
                )

    def mark(self) -> None:
        """After a backward pass: have reading a gradient that it skipped explain why it is zero."""
        for blob in self._unreached:
            if blob.grads.is_cleared or not blob.grads.read().any():
                blob.lacks_gradient = (
                    f'{self._advice}: backward() computes no gradient for "{self._names[blob]}", '
                    "as no learned parameter lies before it"
                )

    def unmark(self) -> None:
        for blob in self._unreached:
            blob.lacks_gradient = ""
