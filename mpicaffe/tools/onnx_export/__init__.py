"""A net as an ONNX model. Importing this package needs the onnx library."""

from mpicaffe.tools.onnx_export import arithmetic, recurrent, shapes, windows  # noqa: F401
from mpicaffe.tools.onnx_export.model import build_model, check_layer_types

__all__ = ["build_model", "check_layer_types"]
