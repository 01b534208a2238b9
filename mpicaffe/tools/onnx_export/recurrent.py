"""LSTM and RNN, written out step by step: ONNX's own cannot restart a stream where `cont` is 0."""

from mpicaffe.tools.onnx_export.graph import Graph, LayerInfo, converts, count, fixed


@converts("LSTM", "RNN")
def _recurrent(graph: Graph, info: LayerInfo) -> list[str]:
    """Without `expose_hidden`, each run starts from a state of zeros."""
    is_lstm, (steps, streams) = info.param.type == "LSTM", info.shape[:2]
    fixed([steps, *info.shape[2:]])
    exposed = len(info.top_shapes) - 1
    states = info.inputs[len(info.inputs) - exposed :]
    input_weights, bias, *weights = info.weights
    x = graph.reshape(info.x, info.shape, (steps, streams, count(info.shape[2:])))
    all_sums = graph.op("Add", graph.op("MatMul", x, input_weights.T), bias)
    if len(info.inputs) - exposed == 3:
        static = graph.op("Gemm", graph.op("Flatten", info.inputs[2]), weights.pop(0), transB=1)
        all_sums = graph.op("Add", all_sums, static)
    feedback = graph.constant(weights[0].T)
    markers = graph.several(steps, "Split", graph.pad_axes(info.inputs[1], 2, 3))
    history = []
    for sums, cont in zip(graph.several(steps, "Split", all_sums), markers, strict=True):
        if states:
            previous = graph.op("Mul", states[0], cont)
            sums = graph.op("Add", sums, graph.op("MatMul", previous, feedback))
        states = _lstm_cell(graph, sums, cont, *states[1:]) if is_lstm else [graph.op("Tanh", sums)]
        history.append(states[0])
    y = graph.op("Concat", *history, axis=0)
    if not is_lstm:
        y = graph.op("Tanh", graph.op("Add", graph.op("MatMul", y, weights[1].T), weights[2]))
    return [y, *states[:exposed]]


@converts("LSTMUnit")
def _lstm_unit(graph: Graph, info: LayerInfo) -> list[str]:
    before, sums, cont = info.inputs
    return _lstm_cell(graph, sums, graph.pad_axes(cont, 2, 3), before)[::-1]


def _lstm_cell(graph: Graph, sums: str, cont: str, before: str = "") -> list[str]:
    """The hidden state and the cell state."""
    *gates, candidate = graph.several(4, "Split", sums, axis=2)
    entry, forget, out = (graph.op("Sigmoid", gate) for gate in gates)
    cell = graph.op("Mul", entry, graph.op("Tanh", candidate))
    if before:
        cell = graph.op("Add", cell, graph.op("Mul", graph.op("Mul", forget, cont), before))
    return [graph.op("Mul", out, graph.op("Tanh", cell)), cell]
