"""AMSoftmax's layers in ONNX."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpicaffe.forks.amsoftmax.flip import flipped_axes
from mpicaffe.forks.amsoftmax.norms import EPS
from mpicaffe.tools.onnx_export.graph import CONVERTERS, END, Graph, LayerInfo


def channel_scale(graph: Graph, info: LayerInfo) -> str:
    shape = (info.shape[0], 1, *info.shape[2:])
    return graph.op("Mul", info.x, graph.reshape(info.inputs[1], info.shapes[1], shape))


def flip(graph: Graph, info: LayerInfo) -> str:
    y = graph.op("Identity", info.x)
    for axis in flipped_axes(info.param, len(info.shape)):
        y = graph.op("Slice", y, *(graph.integers(each) for each in (-1, -END, axis, -1)))
    return y


def inner_product(graph: Graph, info: LayerInfo) -> str | list[str]:
    param: Any = info.param
    weights, *bias = info.weights
    if param.inner_product_param.normalize:
        weights = weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-6)
    return CONVERTERS["InnerProduct"](graph, replace(info, weights=[weights, *bias]))


def normalize(graph: Graph, info: LayerInfo) -> list[str]:
    param: Any = info.param
    is_l1 = param.normalize_param.normalize_type == "L1"
    x = graph.pad_axes(info.x, len(info.shape), 4)
    sums = graph.op("Add", graph.op("ReduceL1" if is_l1 else "ReduceSumSquare", x, axes=[1]), EPS)
    norms = sums if is_l1 else graph.op("Sqrt", sums)
    return [graph.op("Div", x, norms), norms][: len(info.top_shapes)]
