"""Public: `caffe.net_spec`."""

from mpicaffe.pycaffe.net_spec import *  # noqa: F403
