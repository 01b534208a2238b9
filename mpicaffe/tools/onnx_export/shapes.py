"""Converters of layers that move or pick values."""

import itertools

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export.graph import END, INTEGER, Graph, Site, converts, fixed


@converts("Split", "Silence")
def _split(graph: Graph, site: Site) -> list[str]:
    return [site.x] * len(site.top_shapes)


@converts("Dropout")
def _dropout(graph: Graph, site: Site) -> str:
    require(site.param.phase == schema.TEST, "is random, because of its phase: TRAIN")
    return site.x


@converts("Parameter")
def _parameter(graph: Graph, site: Site) -> str:
    return graph.constant(site.weights[0])


@converts("DummyData")
def _dummy_data(graph: Graph, site: Site) -> list[str]:
    fillers = list(site.param.dummy_data_param.data_filler) or [schema.FillerParameter()]
    require(
        all(filler.type == "constant" for filler in fillers), "has a filler that is no constant"
    )
    pairs = zip(site.top_shapes, itertools.cycle(fillers), strict=False)
    return [graph.constant(np.full(shape, filler.value)) for shape, filler in pairs]


@converts("Reshape", "Flatten")
def _reshape(graph: Graph, site: Site) -> str:
    return graph.reshape(site.x, site.shape, site.top_shapes[0])


@converts("Concat")
def _concat(graph: Graph, site: Site) -> str:
    options = site.param.concat_param
    axis = options.concat_dim if options.HasField("concat_dim") else options.axis
    return graph.op("Concat", *site.inputs, axis=site.axis(axis))


@converts("Slice")
def _slice(graph: Graph, site: Site) -> list[str]:
    options = site.param.slice_param
    axis = site.axis(options.slice_dim if options.HasField("slice_dim") else options.axis)
    if not options.slice_point:
        return graph.several(len(site.top_shapes), "Split", site.x, axis=axis)
    spans = itertools.pairwise([0, *options.slice_point, END])
    return [graph.cut(site.x, axis, [start], [stop]) for start, stop in spans]


@converts("Crop")
def _crop(graph: Graph, site: Site) -> str:
    options = site.param.crop_param
    axis = site.axis(options.axis)
    sizes = fixed(site.top_shapes[0][axis:])
    starts = np.broadcast_to(list(options.offset) or 0, len(sizes))
    return graph.cut(site.x, axis, starts.tolist(), (starts + sizes).tolist())


@converts("Tile")
def _tile(graph: Graph, site: Site) -> str:
    repeats = [1] * len(site.shape)
    repeats[site.param.tile_param.axis] = site.param.tile_param.tiles
    return graph.op("Tile", site.x, graph.integers(*repeats))


@converts("ShuffleChannel")
def _shuffle_channel(graph: Graph, site: Site) -> str:
    groups, (images, channels, *rest) = site.param.shuffle_channel_param.group, site.shape
    fixed([channels])
    grouped = graph.reshape(site.x, site.shape, (images, groups, channels // groups, *rest))
    swapped = graph.op("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + len(rest))])
    return graph.reshape(swapped, None, site.shape)


@converts("Embed")
def _embed(graph: Graph, site: Site) -> str:
    table = sum(site.weights[1:], site.weights[0])
    return graph.op("Gather", table, graph.op("Cast", site.x, to=INTEGER))


@converts("BatchReindex")
def _batch_reindex(graph: Graph, site: Site) -> str:
    return graph.op("Gather", site.x, graph.op("Cast", site.inputs[1], to=INTEGER))
