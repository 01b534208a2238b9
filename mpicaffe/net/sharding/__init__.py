"""Making a net on any number of ranks give one process's result, from its layers' `Needs`."""

from mpicaffe.net.sharding.sharding import Sharding

__all__ = ["Sharding"]
