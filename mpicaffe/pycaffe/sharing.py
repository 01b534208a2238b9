"""Nets that use another net's parameters, through `share_with` or an assigned blob."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import cast

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.errors import require
from mpicaffe.layers.base import Layer
from mpicaffe.layers.blob_vec import BlobVec
from mpicaffe.net import Net
from mpicaffe.net.weights import match_layers


class _Slot:
    """A place in a layer's list of parameters, and the blob and values that it was built with."""

    def __init__(self, layer: Layer, index: int) -> None:
        self.name, self.blobs, self._index = layer.param.name, cast(BlobVec, layer.blobs), index
        self.own = self.blob
        self.storage = self.own.values

    @property
    def blob(self) -> Blob:
        return self.blobs[self._index]

    @property
    def is_borrowed(self) -> bool:
        return self.blob is not self.own or self.own.values is not self.storage

    def put(self, blob: Blob, values: Storage) -> None:
        list.__setitem__(self.blobs, self._index, blob)
        self.own.values = values


class SharedBlobs:
    """What one net has borrowed, or a solver's nets, which have their parameters in common."""

    def __init__(self, net: Net, test_nets: Sequence[Net] = ()) -> None:
        self.changed = False  # whether weights were replaced since the ranks last compared
        self.uses_own_storage = self._has_borrowed = False
        self._slots, tested = _slots([net]), _slots(test_nets)
        leaders = {slot.storage: slot for slot in self._slots}
        self._followers = {
            slot: leaders[slot.storage] for slot in tested if slot.storage in leaders
        }
        self._all = self._slots + tested
        self._away: dict[_Slot, tuple[Blob, Storage]] = {}
        self._lent: dict[Storage, Storage] = {}  # for each own storage, the borrowed one
        self._kept: dict[Storage, np.ndarray] = {}
        for slot in self._all:
            slot.blobs.replacing = partial(_changing, weakref.ref(self))  # no cycle

    def assigned(self) -> list[Blob]:
        slots = self._all if self._has_borrowed else ()
        return [slot.blob for slot in slots if slot.blob is not slot.own]

    def borrow(self, borrower: Net, lender: Net) -> set[Layer]:
        """Share parameters by layer name. Returns the borrower's layers that were matched."""
        offered = [(node.name, node.layer) for node in lender.nodes if node.layer.blobs]
        matches = dict(match_layers(borrower.nodes, offered))
        with self.changing():
            lent = {}
            for layer, source in matches.items():
                cast(BlobVec, layer.blobs).require_like(layer.blobs, source.blobs)
                for blob, other in zip(layer.blobs, source.blobs, strict=True):
                    lent[blob.values] = other.values
            for blob in {blob for node in borrower.nodes for blob in node.layer.blobs}:
                blob.values = lent.get(blob.values, blob.values)
        return set(matches)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around a change of what the nets borrow. Test nets follow the training net."""
        self._has_borrowed = True
        with self.in_borrowed_storage():
            before = {slot: leader.blob.values for slot, leader in self._followers.items()}
            yield
            for slot, leader in self._followers.items():
                if leader.blob.values is not before[slot]:
                    slot.put(slot.own, leader.blob.values)
        self.changed = True

    @contextmanager
    def in_own_storage(self) -> Iterator[None]:
        """A solver updates its own flat arrays, so borrowed values move there and back."""
        if self.uses_own_storage:  # a hook may call the solver again
            yield
            return
        self._move_in()
        try:
            yield
        finally:
            self._move_out()

    @contextmanager
    def in_borrowed_storage(self) -> Iterator[None]:
        """Within `in_own_storage`, let the script's code see the blobs that it has assigned."""
        if not self.uses_own_storage:
            yield
            return
        self._move_out()
        try:
            yield
        finally:
            self._move_in()

    def reset_test_nets(self) -> None:
        """As in Caffe, a solver's test gives its test nets the training net's weights again."""
        for slot, leader in self._followers.items():
            blob, values = self._away.get(leader, (leader.own, leader.storage))
            self._away[slot] = slot.own, values if blob is leader.own else blob.values

    def _move_in(self) -> None:
        away = [slot for slot in (*self._slots, *self._followers) if slot.is_borrowed]
        self._lent = self._borrowed_storages() if away else {}
        # A blob that was replaced keeps its values: the script, or another net, may still use it.
        replaced = (slot.own for slot in self._slots if slot.blob is not slot.own) if away else ()
        sides = {side for blob in replaced for side in (blob.values, blob.grads)}
        self._kept = {side: side.read().copy() for side in sides & self._lent.keys()}
        for own, lent in self._lent.items():
            _copy(lent.read(), own)
        self.changed |= bool(self._lent)  # their lender may have written to them
        self._away = {slot: (slot.blob, slot.own.values) for slot in away}
        for slot in away:
            slot.put(slot.own, slot.storage)
        self.uses_own_storage = True

    def _move_out(self) -> None:
        for own, lent in self._lent.items():
            _copy(own.read(), lent)
        for own, kept in self._kept.items():
            _copy(kept, own)
        for slot, (blob, values) in self._away.items():
            slot.put(blob, values)
        self._away, self._lent, self._kept, self.uses_own_storage = {}, {}, {}, False

    def _borrowed_storages(self) -> dict[Storage, Storage]:
        """The solver's parameters and the storages in use must correspond one to one."""
        by_own: dict[Storage, _Slot] = {}
        by_use: dict[Storage, _Slot] = {}
        lent: dict[Storage, Storage] = {}
        for slot in self._slots:
            blob = slot.blob
            sharer = by_own.setdefault(slot.storage, slot)
            user = by_use.setdefault(blob.values, slot)
            require(
                sharer.blob.values is blob.values and sharer.blob.grads is blob.grads,
                f'the layers "{sharer.name}" and "{slot.name}" share a parameter by name, '
                "so a solver needs them to be assigned the same blob",
            )
            require(
                user.storage is slot.storage,
                f'the layers "{user.name}" and "{slot.name}" were given the same parameter, which '
                "a solver cannot train; share it with `param { name: ... }` in the prototxt, "
                "or copy it with blob.data[...] = other.data",
            )
            lent |= {slot.storage: blob.values, slot.own.grads: blob.grads}
        lent = {own: other for own, other in lent.items() if own is not other}
        require(
            lent.keys().isdisjoint(lent.values()),
            "a solver's parameters cannot change places; copy their values with blob.data[...] =",
        )
        return lent


def _slots(nets: Sequence[Net]) -> list[_Slot]:
    layers = (node.layer for net in nets for node in net.nodes)
    return [_Slot(layer, index) for layer in layers for index in range(len(layer.blobs))]


def _changing(reference: "weakref.ref[SharedBlobs]") -> AbstractContextManager[None]:
    shared = reference()
    return shared.changing() if shared else nullcontext()


def _copy(values: np.ndarray, target: Storage) -> None:
    target.write().reshape(values.shape)[...] = values
    target.publish()
