"""Nets that use another net's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mpicaffe.core.storage import Storage
from mpicaffe.errors import format_shape, require
from mpicaffe.net import Net
from mpicaffe.net.weights import match_layers


class Loans:
    """What one net has borrowed, or a solver's nets, which have their parameters in common."""

    def __init__(self, nets: Sequence[Net]) -> None:
        layers = [node.layer for net in nets for node in net.nodes]
        self._own = {blob: blob.values for layer in layers for blob in layer.blobs}
        self._borrowed: dict[Storage, Storage] = {}  # by the storage that it stands in for
        self.has_borrowed = False

    def borrow(self, borrower: Net, lender: Net) -> None:
        places = {getattr(net.context.engine, "device", None) for net in (borrower, lender)}
        require(len(places) == 1, "nets share parameters only on the CPU, or on the same GPU")
        offered = [(node.name, node.layer) for node in lender.nodes if node.layer.blobs]
        loans = {}
        for layer, source in match_layers(borrower.nodes, offered):
            mine, theirs = (
                ", ".join(format_shape(blob.shape) for blob in side.blobs)
                for side in (layer, source)
            )
            require(
                mine == theirs,
                f'cannot share the layer "{layer.param.name}": its parameters are {mine} here, '
                f"and {theirs} in the other net",
            )
            for blob, lent in zip(layer.blobs, source.blobs, strict=True):
                loans[self._own[blob]] = lent.values
        self._borrowed |= loans
        self.has_borrowed = True
        self._use(self._borrowed)

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """A solver updates its own flat array, so borrowed values move there and back."""
        loans = {own: lent for own, lent in self._borrowed.items() if own is not lent}
        if not loans:
            yield
            return
        for own, lent in loans.items():
            _copy(lent, own)
        outer, self._borrowed = self._borrowed, {}  # a callback may call the solver again
        self._use({})
        try:
            yield
        finally:
            for own, lent in loans.items():
                _copy(own, lent)
            self._borrowed = outer | self._borrowed
            self._use(self._borrowed)

    def _use(self, borrowed: Mapping[Storage, Storage]) -> None:
        for blob, own in self._own.items():
            blob.values = borrowed.get(own, own)


def _copy(source: Storage, target: Storage) -> None:
    target.write().reshape(source.shape)[...] = source.read()
    target.publish()
