"""Telling the user which layer, in which line of which file, an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import LayerParameter, NetParameter


def describe(layer: LayerParameter) -> str:
    return f'layer "{layer.name}" ({layer.type})'


class LayerError(UserError):
    def __init__(self, layer: LayerParameter, cause: object) -> None:
        super().__init__(f"{describe(layer)}: {cause}")
        self.layer = layer


@contextmanager
def in_layer(layer: LayerParameter) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise LayerError(layer, error) from error.__cause__
    except MemoryError as error:
        raise LayerError(layer, f"out of memory: {error}") from None


@contextmanager
def in_net(net: NetParameter, origin: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise placed(error, net, origin) from error.__cause__


def placed(error: UserError, net: NetParameter, origin: str) -> UserError:
    if isinstance(error, LayerError):
        layer = error.layer
        rules = [(other.include, other.exclude) for other in net.layer if other.name == layer.name]
        if (layer.include, layer.exclude) in rules:
            earlier = rules.index((layer.include, layer.exclude))
            origin = prototxt.place(origin, "layer", layer.name, earlier)
    return UserError(f"{origin}: {error}")
