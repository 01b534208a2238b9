"""ONNX models to Caffe nets. Importing this needs the onnx package."""

from mpicaffe.tools.onnx_import import arithmetic, shapes, windows  # noqa: F401
from mpicaffe.tools.onnx_import.model import import_model

__all__ = ["import_model"]
