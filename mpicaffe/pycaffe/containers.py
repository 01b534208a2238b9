"""What a net hands to a script. A write either takes effect or raises."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, TypeVar

from mpicaffe.errors import UserError
from mpicaffe.layers import base
from mpicaffe.layers.blob_vec import BlobVec
from mpicaffe.layers.python import Layer, Python

T = TypeVar("T")
EDIT_PROTOTXT = "edit the prototxt instead"


class ByName(OrderedDict[str, T]):
    """As in pycaffe, a script may drop names from its view of the net, or add other names for
    what is there. Copies are plain dictionaries.
    """

    def __init__(self, title: str, items: Iterable[tuple[str, T]], advice: str) -> None:
        self._title, self._advice, self._own = title, advice, dict(items)
        super().__init__(self._own)

    def __setitem__(self, name: str, value: T) -> None:
        allowed = [self._own[name]] if name in self._own else self._own.values()
        if not any(value is own for own in allowed):
            raise UserError(f'{self._title}["{name}"] cannot be assigned; {self._advice}')
        super().__setitem__(name, value)

    def copy(self) -> Any:
        return OrderedDict(self)

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ror__(self, other: Any) -> Any:
        return OrderedDict(other) | self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (list(self.items()),)


class Params(ByName[BlobVec]):
    """Assigning a layer's whole list assigns each blob."""

    def __setitem__(self, name: str, value: Any) -> None:
        own = self._own.get(name)
        if own is not None and value is not own:
            own[:] = value
            value = own
        super().__setitem__(name, value)


class _BuiltIn(Layer):
    """All that a script sees of a built-in layer."""

    def __init__(self, layer: base.Layer) -> None:
        vars(self).update(type=layer.param.type, phase=layer.phase, blobs=layer.blobs)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("type", "phase", "blobs", "param", "param_str", "param_propagate_down"):
            raise AttributeError(f"the {name} of a {self.type} layer cannot be set")
        super().__setattr__(name, value)


def as_scripts_see(layer: base.Layer) -> Layer:
    if isinstance(layer, Python):
        return layer.instance
    return layer if isinstance(layer, Layer) else _BuiltIn(layer)
