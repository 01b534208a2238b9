"""A script's handles on the blobs that a lean pass may lose."""

from typing import cast

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.net import Net
from mpicaffe.pycaffe.lean.passes import LeanPasses


def blobs_for_script(net: Net) -> dict[str, Blob]:
    if not isinstance(net.runner, LeanPasses):
        return net.blobs
    lasting = net.runner.plans.lasting
    return {name: b if b in lasting else InnerBlob(b, net) for name, b in net.blobs.items()}


class InnerBlob(Blob):
    """The net's blob, whose storages are filled before they are handed out. It keeps the net
    alive for that, which the net's own blob could not do without a cycle.
    """

    __slots__ = ("_net",)
    _net: Net

    def __init__(self, blob: Blob, net: Net) -> None:
        self.__dict__, self._net = vars(blob), net

    @property
    def values(self) -> Storage:
        return self._passes.show(vars(self)["values"])

    @values.setter
    def values(self, storage: Storage) -> None:
        vars(self)["values"] = storage

    @property
    def grads(self) -> Storage:  # type: ignore[override]
        return self._passes.show(vars(self)["grads"])

    @property
    def data(self) -> np.ndarray:
        return self._passes.demand.lend(self.values, super().data)

    @data.setter
    def data(self, values: np.ndarray) -> None:
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self._passes.demand.lend(self.grads, super().diff)

    @diff.setter
    def diff(self, values: np.ndarray) -> None:
        self.lacks_gradient = ""
        self.diff[...] = values

    @property
    def _passes(self) -> LeanPasses:
        return cast(LeanPasses, self._net.runner)
