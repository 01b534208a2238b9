"""Reading an ONNX file, whose names, sizes and paths are not to be trusted."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from mpicaffe.errors import UserError, format_bytes, format_shape, located, require
from mpicaffe.formats.binaryproto import SIZE_LIMIT
from mpicaffe.formats.files import read_bytes, reading
from mpicaffe.tools.output import printable

MOST_NODES, MOST_INPUTS = 20_000, 1000
_MALFORMED = (
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError),
    *(RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError),
)


def quoted(name: str) -> str:
    return f'"{printable(name[:200])}"'


@contextmanager
def malformed() -> Iterator[None]:
    """Report what onnx and NumPy raise when a file breaks the format's rules."""
    try:
        yield
    except _MALFORMED as error:
        cause = printable(" ".join(str(error.__cause__ or error).split())[:300])
        raise UserError(f"is not valid ONNX: {cause}") from None


def read_model(path: str) -> Any:
    """Without the tensors that other files hold."""
    with reading(path):
        size = os.path.getsize(path)
    require(os.path.isfile(path), f"{path}: is not a plain file")
    require(size < 2**31, f"{path}: exceeds the 2 GiB that an ONNX file can hold")
    try:
        model = onnx.ModelProto.FromString(read_bytes(path))
    except DecodeError:
        model = onnx.ModelProto()
    nodes = model.graph.node
    with located(path):
        require(nodes and model.opset_import, "is not an ONNX model, or is damaged")
        require(len(nodes) <= MOST_NODES, f"has {len(nodes)} nodes; the limit is {MOST_NODES}")
        require(
            max(len(node.input) for node in nodes) <= MOST_INPUTS,
            f"has a node with more than {MOST_INPUTS} inputs",
        )
    return model


def load_tensors(tensors: list[Any], folder: str) -> int:
    """Fill in those that other files hold. Returns the number of values in all of them."""
    for tensor in tensors:
        require(
            len(tensor.dims) <= 32 and min(tensor.dims, default=0) >= 0,
            f"tensor {quoted(tensor.name)} has the shape {format_shape(tensor.dims[:33])}",
        )
    values = sum(math.prod(tensor.dims) for tensor in tensors)
    require(
        4 * values < SIZE_LIMIT,
        f"its weights take {format_bytes(4 * min(values, 2**60))}; the limit is 2 GiB",
    )
    for tensor in tensors:
        if tensor.data_location == tensor.EXTERNAL:
            with located(f"tensor {quoted(tensor.name)}"):
                tensor.raw_data = _external_bytes(tensor, folder)
            tensor.data_location = tensor.DEFAULT
    return values


def _external_bytes(tensor: Any, folder: str) -> bytes:
    # onnx's own loader follows links in some releases, and may read a file of any size whole.
    entries = {entry.key: entry.value for entry in tensor.external_data}
    name = entries.get("location", "")
    path = Path(os.path.realpath(os.path.join(folder, name)))
    require(
        path.is_relative_to(os.path.realpath(folder)),
        f"its data file {quoted(name)} lies outside the model's folder, or is a link out of it",
    )
    require(os.path.isfile(path), f"its data file {quoted(name)} is not in the model's folder")
    itemsize = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).itemsize
    size = math.prod(tensor.dims) * itemsize
    with reading(quoted(name)), open(path, "rb") as file:
        file.seek(int(entries.get("offset", 0)))
        content = file.read(size)
    require(len(content) == size, f"its data file {quoted(name)} is cut short")
    return content
