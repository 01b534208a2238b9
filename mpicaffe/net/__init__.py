"""From a NetParameter to something that runs."""

from mpicaffe.net.net import Net

__all__ = ["Net"]
