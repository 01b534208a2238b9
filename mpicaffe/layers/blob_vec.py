"""A layer's parameters, as scripts and Python layers see them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mpicaffe.core.blob import Blob
from mpicaffe.core.fixed import FixedList, SetOnce
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.layers import base


class BlobVec(FixedList[Blob]):
    """Public: `add_blob`, and all that a list has. Once the net is built its length is fixed,
    and only a script's net lets one blob take the place of another.
    """

    replacing: Callable[[], AbstractContextManager[object]] | None = None  # set by a script's net

    def __init__(self, owner: base.Layer) -> None:
        super().__init__(owner.blobs, refusal="")
        self._engine, self._layer = owner.engine, f'the layer "{owner.param.name}"'

    def add_blob(self, *shape: int) -> None:
        blob = Blob(self._engine)
        blob.reshape(*shape)
        self.append(blob)

    def seal(self) -> None:
        self.refusal = (
            f"the list of parameters of {self._layer} is fixed once the net is built; "
            "add blobs in setup, and give one new values with blob.data[...] = values"
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        is_slice = isinstance(index, slice)
        blobs = list(value) if is_slice else [value]
        for blob in blobs:
            if not isinstance(blob, Blob):
                raise TypeError(
                    f"a parameter of {self._layer} must be a Blob, not {type(blob).__name__}; "
                    "give it new values with blob.data[...] = values"
                )
        value = blobs if is_slice else value
        if self.replacing is None:
            super().__setitem__(index, value)
            return
        self.require_like(self[index] if is_slice else [self[index]], blobs)
        with self.replacing():
            list.__setitem__(self, index, value)

    def require_like(self, own: list[Blob], others: list[Blob]) -> None:
        """Check that `others` can stand in for these of the layer's blobs."""
        mine, theirs = (", ".join(format_shape(b.shape) for b in side) for side in (own, others))
        if mine != theirs:
            raise UserError(
                f"cannot share {self._layer}: its parameters are {mine} here, "
                f"and {theirs or 'none'} in the other net"
            )
        engines = self._engine, *(blob.engine for blob in others)
        require(
            len({(getattr(engine, "device", None), engine.dtype) for engine in engines}) == 1,
            "nets share parameters only in one precision, and on the CPU or on the same GPU",
        )


class BlobsAttribute(SetOnce[BlobVec]):
    """A user's layer cannot swap its `blobs` for a list that the net knows nothing of."""

    def keeps(self, value: object) -> bool:
        return isinstance(value, BlobVec)
