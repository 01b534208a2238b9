"""Public: `caffe.io`."""

from mpicaffe.pycaffe.io import *  # noqa: F403
