"""Public: `caffe.coord_map`."""

from mpicaffe.pycaffe.coord_map import *  # noqa: F403
