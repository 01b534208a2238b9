"""A layer's parameters, as scripts and Python layers see them."""

from mpicaffe.core.blob import Blob
from mpicaffe.layers import base


class BlobVec(list[Blob]):
    """A layer's parameters. Public: `add_blob`, and all that a list has."""

    def __init__(self, owner: base.Layer) -> None:
        super().__init__(owner.blobs)
        self._owner = owner

    def add_blob(self, *shape: int) -> None:
        self._owner.add_parameter(*shape)
