"""Replaces itself with mpicaffe."""

import importlib
import sys

from mpicaffe.layers.python_modules import stand_in_for_caffe

stand_in_for_caffe()
sys.modules[__name__] = importlib.import_module("mpicaffe")
