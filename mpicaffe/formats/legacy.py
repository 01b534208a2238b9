"""Older spellings that Caffe rewrites on reading."""

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.formats.old_layers import upgrade_layers
from mpicaffe.log import log

_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")


def upgrade_solver(solver: schema.SolverParameter) -> None:
    if solver.HasField("solver_type"):
        require(not solver.HasField("type"), "give type or the older solver_type, not both")
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")
    for field in ("display", "snapshot"):
        if getattr(solver, field) < 0:  # Caffe asks only whether it divides the iteration
            setattr(solver, field, -max(getattr(solver, field), 1 - 2**31))
    solver.test_iter[:] = [max(0, batches) for batches in solver.test_iter]
    for net in inline_nets(solver):
        upgrade_net(net)


def inline_nets(solver: schema.SolverParameter) -> list[schema.NetParameter]:
    given = [field for field in ("net_param", "train_net_param") if solver.HasField(field)]
    return [*(getattr(solver, field) for field in given), *solver.test_net_param]


def upgrade_net(net: schema.NetParameter) -> None:
    if net.layers:
        require(not net.layer, "has both `layer { }` and the older `layers { }`; use one of them")
        net.layer.extend(upgrade_layers(net.layers))
        net.ClearField("layers")
    _upgrade_inputs(net)
    for layer in net.layer:
        # Three param entries mark the first BatchNorm, whose statistics had multipliers.
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0


def _upgrade_inputs(net: schema.NetParameter) -> None:
    dims = net.input_dim
    shapes = [shape.dim[:] for shape in net.input_shape] or [
        dims[start : start + 4] for start in range(0, len(dims), 4)
    ]
    if net.input and shapes:
        require(
            len(shapes) >= len(net.input) and (net.input_shape or len(dims) % 4 == 0),
            "each input needs one input_shape, or four input_dim",
        )
        if len(shapes) > len(net.input) or (dims and net.input_shape):
            log.warning("Each input takes one input_shape or four input_dim; the rest is ignored")
        layer = schema.LayerParameter(name="input", type="Input", top=net.input)
        for shape in shapes[: len(net.input)]:
            layer.input_param.shape.add(dim=shape)
        net.layer.insert(0, layer)
    elif net.input:
        log.warning('As in Caffe, the input "%s" is ignored: it has no shape', net.input[0])
    elif shapes:
        log.warning("As in Caffe, input_shape and input_dim are ignored without an input")
    for field in ("input", "input_shape", "input_dim"):
        net.ClearField(field)
