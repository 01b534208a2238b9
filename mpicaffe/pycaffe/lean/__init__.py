"""Running a script's net as `train` would, and making its inner blobs only on demand."""

from mpicaffe.pycaffe.lean.blobs import blobs_for_script
from mpicaffe.pycaffe.lean.passes import create_passes

__all__ = ["blobs_for_script", "create_passes"]
