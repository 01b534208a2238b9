"""From a NetParameter to something that runs."""

from collections.abc import Iterable

from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import NetParameter
from mpicaffe.net.dialects import layer_types, settle
from mpicaffe.net.net import Net
from mpicaffe.net.places import in_net

__all__ = ["Net", "read_model", "read_net"]


def read_net(path: str) -> NetParameter:
    """If the file has unknown fields, the error names its unknown layer types too."""
    return prototxt.read_net(path, layer_types())


def read_model(path: str, dialect: str, weights: Iterable[str]) -> NetParameter:
    """A net that has no solver, with each layer's fork chosen. A `dialect` overrides the file's."""
    net = read_net(path)
    if dialect:
        net.dialect = dialect
    with in_net(net, path):
        settle(net, net.layer, weights=weights)
    return net
