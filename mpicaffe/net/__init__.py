"""From a NetParameter to something that runs."""

from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import NetParameter
from mpicaffe.net.dialects import layer_types
from mpicaffe.net.net import Net

__all__ = ["Net", "read_net"]


def read_net(path: str) -> NetParameter:
    """If the file has unknown fields, the error names its unknown layer types too."""
    return prototxt.read_net(path, layer_types())
