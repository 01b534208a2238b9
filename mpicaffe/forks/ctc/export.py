"""ContinuationIndicator in ONNX."""

from typing import Any

import numpy as np

from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo


def continuation_indicator(graph: Graph, info: LayerInfo) -> str:
    param: Any = info.param
    options = param.continuation_indicator_param
    markers = np.ones((options.time_step, options.batch_size))
    markers[0] = 0
    return graph.op("Identity", markers)
