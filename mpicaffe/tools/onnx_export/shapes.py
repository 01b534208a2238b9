"""Converters of layers that move or pick values."""

import itertools

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export.graph import END, INTEGER, Graph, LayerInfo, converts, fixed


@converts("Split", "Silence")
def _split(graph: Graph, info: LayerInfo) -> list[str]:
    return [info.x] * len(info.top_shapes)


@converts("Dropout")
def _dropout(graph: Graph, info: LayerInfo) -> str:
    require(info.param.phase == schema.TEST, "is random, because of its phase: TRAIN")
    return info.x


@converts("Parameter")
def _parameter(graph: Graph, info: LayerInfo) -> str:
    return graph.constant(info.weights[0])


@converts("DummyData")
def _dummy_data(graph: Graph, info: LayerInfo) -> list[str]:
    fillers = list(info.param.dummy_data_param.data_filler) or [schema.FillerParameter()]
    require(
        all(filler.type == "constant" for filler in fillers), "has a filler that is no constant"
    )
    pairs = zip(info.top_shapes, itertools.cycle(fillers), strict=False)
    return [graph.constant(np.full(shape, filler.value)) for shape, filler in pairs]


@converts("Reshape", "Flatten")
def _reshape(graph: Graph, info: LayerInfo) -> str:
    return graph.reshape(info.x, info.shape, info.top_shapes[0])


@converts("Concat")
def _concat(graph: Graph, info: LayerInfo) -> str:
    options = info.param.concat_param
    axis = options.concat_dim if options.HasField("concat_dim") else options.axis
    return graph.op("Concat", *info.inputs, axis=info.axis(axis))


@converts("Slice")
def _slice(graph: Graph, info: LayerInfo) -> list[str]:
    options = info.param.slice_param
    axis = info.axis(options.slice_dim if options.HasField("slice_dim") else options.axis)
    if not options.slice_point:
        return graph.several(len(info.top_shapes), "Split", info.x, axis=axis)
    spans = itertools.pairwise([0, *options.slice_point, END])
    return [graph.cut(info.x, axis, [start], [stop]) for start, stop in spans]


@converts("Crop")
def _crop(graph: Graph, info: LayerInfo) -> str:
    options = info.param.crop_param
    axis = info.axis(options.axis)
    sizes = fixed(info.top_shapes[0][axis:])
    starts = np.broadcast_to(list(options.offset) or 0, len(sizes))
    return graph.cut(info.x, axis, starts.tolist(), (starts + sizes).tolist())


@converts("Pad")
def _pad(graph: Graph, info: LayerInfo) -> str:
    options = info.param.pad_param
    pads = graph.integers(0, 0, options.top, options.left, 0, 0, options.bottom, options.right)
    return graph.op("Pad", info.x, pads, options.value)


@converts("Tile")
def _tile(graph: Graph, info: LayerInfo) -> str:
    repeats = [1] * len(info.shape)
    repeats[info.param.tile_param.axis] = info.param.tile_param.tiles
    return graph.op("Tile", info.x, graph.integers(*repeats))


@converts("ShuffleChannel")
def _shuffle_channel(graph: Graph, info: LayerInfo) -> str:
    groups, (images, channels, *rest) = info.param.shuffle_channel_param.group, info.shape
    fixed([channels])
    grouped = graph.reshape(info.x, info.shape, (images, groups, channels // groups, *rest))
    swapped = graph.op("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + len(rest))])
    return graph.reshape(swapped, None, info.shape)


@converts("Embed")
def _embed(graph: Graph, info: LayerInfo) -> str:
    table = sum(info.weights[1:], info.weights[0])
    return graph.op("Gather", table, graph.op("Cast", info.x, to=INTEGER))


@converts("BatchReindex")
def _batch_reindex(graph: Graph, info: LayerInfo) -> str:
    return graph.op("Gather", info.x, graph.op("Cast", info.inputs[1], to=INTEGER))
