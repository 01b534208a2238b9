"""Public: `caffe.draw`."""

from mpicaffe.pycaffe.draw import *  # noqa: F403
