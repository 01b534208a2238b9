"""The training net and the test nets that a solver definition names."""

from dataclasses import replace

from mpicaffe.core.context import Context
from mpicaffe.errors import located, require
from mpicaffe.formats import schema
from mpicaffe.formats.schema import NetParameter, NetState, SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net, read_net

_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")

Definition = tuple[str, str | NetParameter]  # the solver's field, and its path or inline net


def build_nets(param: SolverParameter, context: Context, origin: str) -> tuple[Net, list[Net]]:
    with located(origin):
        training, tests = _definitions(param)
    log.info("Creating training net %s", _describe(training))
    definition, place = _in_state(training, schema.TRAIN, param.train_state, origin)
    batches = context.ranks * param.iter_size
    net = Net(definition, context, origin=place, round_size=batches, debug=param.debug_info)

    test_nets = []
    for index, test in enumerate(tests):
        log.info("Creating test net (#%d) %s", index, _describe(test))
        state = param.test_state[index] if param.test_state else NetState()
        definition, place = _in_state(test, schema.TEST, state, origin)
        definition.debug_info |= param.debug_info
        size, stream = param.test_iter[index], f"test {index}"
        test_nets.append(
            Net(
                definition,
                replace(context, rank=0, ranks=1) if context.scripted else context,
                origin=place,
                round_size=size,
                stream=stream,
                lender=net,
                forward_only=not context.scripted,
            )
        )
    return net, test_nets


def _definitions(param: SolverParameter) -> tuple[Definition, list[Definition]]:
    given = [(name, getattr(param, name)) for name in _TRAIN_FIELDS if param.HasField(name)]
    require(len(given) == 1, f"give exactly one of {', '.join(_TRAIN_FIELDS)}")
    tests: list[Definition] = [("test_net_param", net) for net in param.test_net_param]
    tests += [("test_net", path) for path in param.test_net]
    if given[0][0] in ("net", "net_param"):
        tests += given * (len(param.test_iter) - len(tests))
    require(
        len(tests) == len(param.test_iter),
        f"give one test_iter for each test net: there are {len(param.test_iter)} for {len(tests)}",
    )
    require(all(count > 0 for count in param.test_iter), "test_iter must be at least 1")
    require(
        len(param.test_state) in (0, len(tests)), "give one test_state for each test net, or none"
    )
    require(not tests or param.test_interval > 0, "test nets need a test_interval above 0")
    return given[0], tests


def _describe(definition: Definition) -> str:
    field, value = definition
    return f"from {field} file: {value}" if isinstance(value, str) else f"specified in {field}."


def _in_state(
    definition: Definition, phase: schema.Phase, override: NetState, origin: str
) -> tuple[NetParameter, str]:
    """The net with its state settled, and the place that its errors name."""
    field, value = definition
    net = NetParameter()
    net.CopyFrom(read_net(value) if isinstance(value, str) else value)
    state = NetState(phase=phase)
    state.MergeFrom(net.state)
    state.MergeFrom(override)
    net.state.CopyFrom(state)
    return net, value if isinstance(value, str) else f"{origin}: {field}"
