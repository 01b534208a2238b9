"""Finding what would stop a job, without allocating its nets."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mpicaffe.core.context import Context
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.errors import UserError, format_bytes, format_shape, located
from mpicaffe.formats import prototxt, snapshot_files
from mpicaffe.formats.schema import NetParameter, SolverParameter
from mpicaffe.layers.data_base import DataLayer, PrefetchingLayer
from mpicaffe.layers.fillers import fill
from mpicaffe.layers.labels import LabelledLayer
from mpicaffe.log import log
from mpicaffe.net import report
from mpicaffe.net.build import footprint, graph
from mpicaffe.net.build.ownership import owned_parameters
from mpicaffe.net.build.wiring import wire
from mpicaffe.net.node import Node
from mpicaffe.net.places import in_layer, in_net, placed
from mpicaffe.net.plan.fusions import fuse
from mpicaffe.net.weights import load_weights
from mpicaffe.optim.average import check_average
from mpicaffe.optim.rules import rule_maker
from mpicaffe.optim.schedule import Schedule
from mpicaffe.solvers import nets, readiness
from mpicaffe.solvers.batches import split_batch
from mpicaffe.solvers.coverage import batches_per_test
from mpicaffe.solvers.criterion import find_criterion
from mpicaffe.solvers.epochs import count_iterations
from mpicaffe.solvers.snapshots import writes_snapshots
from mpicaffe.solvers.snapshots.folder import check_writable
from mpicaffe.solvers.solver import check_options
from mpicaffe.tools.output import printable

# How far a source of floats is searched for NaN.
_SCANNED_VALUES = 1 << 26
_SCANNED_BATCHES = 10_000


class Checker:
    """Prints what it learns, and gathers the problems."""

    def __init__(self, context: Context, ranks: int) -> None:
        self.problems: dict[str, None] = {}  # training and test nets often have the same ones
        self._context = context
        self._ranks = ranks

    def check_solver(self, param: SolverParameter, origin: str) -> None:
        with self._noting(), located(prototxt.place(origin, "type")):
            create_rule = rule_maker(param)
            with self._noting(), located(origin):
                check_options(param)
                create_rule(param)
        if writes_snapshots(param):
            with self._noting(), located(origin):
                check_writable(param.snapshot_prefix)
        wired: list[list[Node]] = []
        training = None  # if all its layers could be set up
        tests = []
        with self._noting():
            for index, definition in enumerate(nets.definitions(param, origin)):
                with self._noting():
                    net, place = definition.read_settled()
                    with located(origin):
                        split = None if index else split_batch(net, param, self._ranks)
                    print(f"{f'Test net #{index - 1}' if index else 'Training net'}: {place}")
                    wired.append(self.check_net(net, place, wired[0] if wired else None))
                    if not index and _is_whole(wired[0], net):
                        with self._noting(), in_net(net, place):
                            if split:
                                split.check(wired[0])
                        with self._noting(), located(origin):
                            count_iterations(param, wired[0], self._ranks)
                    self._describe_data(wired[-1], param, index, net, place)
                    print()
                    if not index and _is_whole(wired[0], net):
                        training = net, place
                    elif training:
                        tests.append((wired[-1], net, place))
                        with in_net(net, place):
                            readiness.check_classes(wired[0], wired[-1])
                        is_judged = param.keep_best and index - 1 == param.best_test_net
                        if is_judged and _is_whole(wired[-1], net):
                            with located(origin):
                                find_criterion(param, wired[-1])
        with self._noting(), located(origin):
            Schedule(param)
            check_average(param)
        paths = [path.strip() for entry in param.weights for path in entry.split(",")]
        has_weights = self.check_weights(wired if training else [], paths)
        if training:
            if param.base_lr:
                with self._noting(), in_net(*training):
                    readiness.check_losses(wired[0])
            if has_weights:
                with self._noting(), in_net(*training):
                    readiness.check_statistics(wired[0], resumed=False)
                for nodes, net, place in tests:
                    with self._noting(), in_net(net, place):
                        readiness.check_test_net(wired[0], nodes, resumed=False)
            with self._noting(), in_net(*training):
                readiness.warn_of_sorted_data(wired[0])

    def check_net(
        self, net: NetParameter, origin: str, lenders: list[Node] | None = None
    ) -> list[Node]:
        """Returns the layers that could be set up. `lenders` give a test net its parameters."""
        with in_net(net, origin):
            nodes, _ = wire(
                net,
                self._context,
                BatchCursor(self._context, 1, "check"),
                forward_only=lenders is not None,
                ranks=self._ranks,
                report=lambda error: self.problems.setdefault(str(placed(error, net, origin))),
            )
        with self._noting(), in_net(net, origin):
            owned_parameters(nodes, lenders or [])
        if not nodes:
            return nodes
        try:
            with in_net(net, origin):
                footprint.check_net(fuse(nodes, set()))
        except UserError as error:
            log.warning("%s (on this machine)", error)
        for node in nodes:
            with self._noting(), in_net(net, origin), in_layer(node.layer.param):
                _try_fillers(node)
                _look_for_nan(node)
                _try_first_batch(node)
        _print_table(nodes)
        return nodes

    def check_weights(self, wired: Sequence[list[Node]], paths: Sequence[str]) -> bool:
        """Returns whether all could be loaded."""
        missing, loaded = None, 0
        for path in paths:
            with self._noting():
                weights = snapshot_files.read_weights(path)
                if wired and wired[0]:
                    left = load_weights(wired, [(path, weights)])
                    missing = [name for name in left if missing is None or name in missing]
                loaded += 1
        if missing:
            log.warning("Not in the weights, and left as filled: %s", ", ".join(missing))
        if wired:
            report.warn_of_zero_weights(wired[0])
        return loaded == len(paths)

    def _describe_data(
        self, nodes: list[Node], param: SolverParameter, index: int, net: NetParameter, place: str
    ) -> None:
        for layer in (node.layer for node in nodes):
            if not isinstance(layer, DataLayer):
                continue
            with self._noting(), in_net(net, place), in_layer(layer.param):
                records, size = max(1, len(layer.source)), layer.batch_size
                name = f'"{printable(layer.param.name)}" has {len(layer.source)} records'
                if index and param.exact_test and batches_per_test(param)[index - 1]:
                    print(f"{name}, which are {math.ceil(records / size)} batches of an exact test")
                    continue
                if index:
                    seen = size * param.test_iter[index - 1]
                    print(f"{name}; a test reads {seen}, which is {seen / records:.3g} epoch(s)")
                    continue
                batch = size * self._ranks * param.iter_size
                print(
                    f"{name}; the global batch is {batch} (batch_size {size} x {self._ranks} "
                    f"rank(s) x iter_size {param.iter_size}), so {param.max_iter} iterations are "
                    f"{batch * param.max_iter / records:.4g} epoch(s)"
                )

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems[str(error)] = None


def _is_whole(nodes: Sequence[Node], net: NetParameter) -> bool:
    return len(nodes) == len(graph.with_splits(graph.active_layers(net)))


def _try_fillers(node: Node) -> None:
    for index, filler in node.layer.fillers.items():
        shape = node.layer.blobs[index].shape
        fill(np.zeros([*(min(size, 2) for size in shape[:2]), *shape[2:]]), filler, 0)


def _look_for_nan(node: Node) -> None:
    layer = node.layer
    if isinstance(layer, PrefetchingLayer) and layer.holds_floats and layer.finite_tops:
        batches = _SCANNED_VALUES // max(1, sum(blob.count for blob in node.top))
        records = min(batches, _SCANNED_BATCHES) * layer.batch_size
        layer.scan(min(records, len(layer.source)))
        if records < len(layer.source):
            name = printable(layer.source_name)
            print(f"{name}: only its first {records} records were searched for NaN")


def _try_first_batch(node: Node) -> None:
    """Read the first batch, and check its labels against the number of classes."""
    layer = node.layer
    if isinstance(layer, DataLayer):
        layer.forward(node.bottom, node.top)
        layer.check_records()
    elif isinstance(layer, LabelledLayer) and not node.bottom[1].values.is_cleared:
        is_accuracy = layer.param.type == "Accuracy"
        options = layer.param.accuracy_param if is_accuracy else layer.param.loss_param
        layer.read_labels(node.bottom, options)


def _print_table(nodes: Sequence[Node]) -> None:
    rows = [("layer", "type", "top shapes", "parameters", "MFLOPs", "memory")]
    totals = np.zeros(3)
    for node, memory in zip(nodes, footprint.lasting_bytes(fuse(nodes, set())), strict=True):
        layer = node.layer
        figures = (sum(blob.count for blob in layer.blobs), layer.forward_flops, memory)
        totals += figures
        if layer.param.type != "Split" or memory:
            shapes = ", ".join(format_shape(blob.shape) for blob in node.top)
            rows.append(
                (printable(node.name), printable(layer.param.type), shapes, *_cells(*figures))
            )
    rows.append(("total", "", "", *_cells(*totals)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<<>>>", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def _cells(parameters: float, flops: float, memory: float) -> tuple[str, str, str]:
    return (
        f"{parameters:,.0f}" if parameters else "",
        f"{math.ceil(flops / 1e5) / 10:,.1f}" if flops else "",
        format_bytes(memory) if memory else "",
    )
