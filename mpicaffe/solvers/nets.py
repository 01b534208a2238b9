"""The training net and the test nets that a solver definition names."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from mpicaffe.core.context import Context
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import schema
from mpicaffe.formats.schema import NetParameter, NetState, SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net, dialects, read_net
from mpicaffe.net.places import in_net
from mpicaffe.solvers.batches import set_batch_size, split_batch
from mpicaffe.solvers.coverage import batches_per_test, make_exact
from mpicaffe.solvers.epochs import count_iterations
from mpicaffe.solvers.readiness import check_classes

_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")


@dataclass(frozen=True)
class Definition:
    field: str  # of the solver
    value: str | NetParameter  # a path, or an inline net
    phase: schema.Phase
    state: NetState  # the solver's, which overrides the net's own
    origin: str
    solver: SolverParameter  # whose engine and dialect override the net's too

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return f"from {self.field} file: {self.value}"
        return f"specified in {self.field}."

    def read(self) -> tuple[NetParameter, str]:
        """The net with its state settled, and the place that its errors name."""
        value, net = self.value, NetParameter()
        net.CopyFrom(read_net(value) if isinstance(value, str) else value)
        state = NetState(phase=self.phase)
        state.MergeFrom(net.state)
        state.MergeFrom(self.state)
        net.state.CopyFrom(state)
        for field in ("engine", "dialect"):
            if setting := getattr(self.solver, field):
                setattr(net, field, setting)
        return net, value if isinstance(value, str) else f"{self.origin}: {self.field}"

    def read_settled(self, resumed_weights: str = "") -> tuple[NetParameter, str]:
        """As `read`, with each layer's fork chosen by all the files of the job."""
        net, place = self.read()
        weights = [path.strip() for entry in self.solver.weights for path in entry.split(",")]
        with in_net(net, place):
            dialects.settle(net, net.layer, self._others(), weights or [resumed_weights])
            if self.phase == schema.TRAIN and self.solver.HasField("batch_size"):
                set_batch_size(net, self.solver.batch_size)
        return net, place

    def _others(self) -> Iterator[SolverParameter | NetParameter]:
        yield self.solver
        for other in definitions(self.solver, self.origin):
            if other.value != self.value:
                with suppress(UserError):  # which that net's own turn will raise
                    yield other.read()[0]


def build_nets(param: SolverParameter, context: Context, origin: str) -> tuple[Net, list[Net]]:
    """It fills in the fields of `param` that follow from `global_batch` and from epochs."""
    training, *tests = definitions(param, origin)
    log.info("Creating training net %s", training)
    definition, place = training.read_settled(context.resumed_weights)
    with located(origin):
        split = split_batch(definition, param, context.ranks)
    batches = context.ranks * param.iter_size
    debug = param.debug_info
    net = Net(definition, context, origin=place, round_size=batches, debug=debug, is_trained=True)
    if split:
        net.cursor.pooled_ranks = split.parts
        with in_net(definition, place):
            split.check(net.nodes)
    with located(origin):
        count_iterations(param, net.nodes, context.ranks)

    test_nets = []
    for index, (test, length) in enumerate(zip(tests, batches_per_test(param), strict=True)):
        log.info("Creating test net (#%d) %s", index, test)
        definition, place = test.read_settled(context.resumed_weights)
        definition.debug_info |= param.debug_info
        test_nets.append(
            Net(
                definition,
                replace(context, rank=0, ranks=1) if context.scripted else context,
                origin=place,
                round_size=max(1, length),  # a script may run even a net with none
                stream=f"test {index}",
                lender=net,
                forward_only=not context.scripted,
            )
        )
        with in_net(definition, place):
            check_classes(net.nodes, test_nets[-1].nodes)
        if param.exact_test and length and make_exact(test_nets[-1]) and param.test_iter:
            log.warning("test_iter: %d is ignored: exact_test reads every record once", length)
    return net, test_nets


def definitions(param: SolverParameter, origin: str) -> list[Definition]:
    """Of the training net, then of the test nets."""
    given = [(name, getattr(param, name)) for name in _TRAIN_FIELDS if param.HasField(name)]
    tests: list[tuple[str, str | NetParameter]] = [
        (name, net) for name in ("test_net_param", "test_net") for net in getattr(param, name)
    ]
    with located(origin):
        require(len(given) == 1, f"give exactly one of {', '.join(_TRAIN_FIELDS)}")
        if given[0][0] in ("net", "net_param"):
            tests += given * (len(batches_per_test(param)) - len(tests))
        _check_tests(param, len(tests))
    states = param.test_state or [NetState()] * len(tests)
    return [
        Definition(*given[0], schema.TRAIN, param.train_state, origin, param),
        *(
            Definition(*test, schema.TEST, state, origin, param)
            for test, state in zip(tests, states, strict=True)
        ),
    ]


def _check_tests(param: SolverParameter, count: int) -> None:
    require(
        count == len(batches_per_test(param)),
        f"give one test_iter for each test net: there are {len(param.test_iter)} for {count}",
    )
    require(count or not param.exact_test, "exact_test needs a test net")
    require(len(param.test_state) in (0, count), "give one test_state for each test net, or none")
    is_implied = param.HasField("epochs") and not param.HasField("test_interval")
    has_interval = param.test_interval > 0 or param.HasField("test_epochs") or is_implied
    require(not count or has_interval, "test nets need a test_interval above 0")
