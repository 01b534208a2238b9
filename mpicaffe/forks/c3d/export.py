"""Convolution3D in ONNX."""

from dataclasses import replace

from mpicaffe.tools.onnx_export.graph import CONVERTERS, Graph, LayerInfo


def convolution(graph: Graph, info: LayerInfo) -> str | list[str]:
    weights = [info.weights[0], *(bias.reshape(-1) for bias in info.weights[1:])]
    return CONVERTERS["Convolution"](graph, replace(info, param=info.layer.param, weights=weights))
