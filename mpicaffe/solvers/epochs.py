"""Lengths that a solver gives in epochs, and the iterations that they come to."""

import math
from collections.abc import Sequence
from fractions import Fraction

from mpicaffe.errors import UserError, require
from mpicaffe.formats.prototxt import IN_EPOCHS
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.log import log
from mpicaffe.net.node import Node
from mpicaffe.net.places import describe

_LARGEST = 2**31 - 1  # iterations are int32


def count_iterations(param: SolverParameter, nodes: Sequence[Node], ranks: int) -> None:
    """Fill in the fields in iterations from those in epochs. `nodes` are the training net's."""
    given = {field.name: value for field, value in param.ListFields()}
    lengths = {name: given[name] for name in IN_EPOCHS if name in given}
    if not lengths:
        return
    if param.test_epochs and not (param.test_iter or param.exact_test):
        log.warning("test_epochs is ignored: there is no test without exact_test or test_iter")
    epoch = _longest_source(nodes, next(iter(lengths))) / (ranks * param.iter_size)
    log.info("An epoch is %.6g iterations", epoch)
    for name, value in lengths.items():
        for field in IN_EPOCHS[name]:
            if field in given:
                log.warning("%s is ignored: %s takes its place", field, name)
                param.ClearField(field)
        field = IN_EPOCHS[name][0]
        counts = [_round_up(name, n, epoch) for n in (value if name == "step_epochs" else [value])]
        if name == "step_epochs" and param.lr_policy not in ("step", "sigmoid"):
            field, param.stepvalue[:] = "stepvalue", counts
        else:
            require(len(counts) == 1, f'"{param.lr_policy}" takes one {name}; use "multistep"')
            setattr(param, field, counts[0])
        log.info("%s gives %s %s", name, field, ", ".join(map(str, counts)))
    if param.epochs and param.test_interval <= 0:
        param.test_interval = math.ceil(epoch)


def derived_fields(param: SolverParameter) -> set[str]:
    """Those that are worked out when the solver is built."""
    fields = {field for name in IN_EPOCHS if getattr(param, name) for field in IN_EPOCHS[name]}
    return fields | {"iter_size"} if param.global_batch else fields


def _longest_source(nodes: Sequence[Node], wanted_by: str) -> Fraction:
    """In batches."""
    layers = [node.layer for node in nodes if isinstance(node.layer, DataLayer)]
    lengths = [Fraction(len(layer.source), layer.batch_size) for layer in layers]
    if not any(lengths):
        sources = ", ".join(describe(node.layer.param) for node in nodes if not node.bottom)
        raise UserError(
            f"{wanted_by} needs a source with a known number of records, but the training net "
            f"has only {sources}; give {IN_EPOCHS[wanted_by][0]} instead"
        )
    return max(lengths)


def _round_up(name: str, epochs: float, epoch: Fraction) -> int:
    may_be_off = name in ("snapshot_epochs", "warmup_epochs")
    require(
        math.isfinite(epochs) and (epochs > 0 or (may_be_off and epochs == 0)),
        f"{name} must be a number above 0, not {epochs:g}",
    )
    count = math.ceil(Fraction(repr(epochs)) * epoch)  # as typed: 0.1 is no binary fraction
    require(count <= _LARGEST, f"{name} {epochs:g} is more than {_LARGEST} iterations")
    return count
