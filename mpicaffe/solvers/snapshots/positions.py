"""How far the nets have got in their data, their random numbers and their recurrent state."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.context import Context
from mpicaffe.errors import require
from mpicaffe.formats import plain
from mpicaffe.formats.contents import NetPosition, Resume, Snapshot
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.sharding import saving
from mpicaffe.solvers.testing import count_tests


def own_positions(nets: Sequence[Net]) -> list[NetPosition]:
    """With only this rank's recurrent state."""
    positions = [net.position() for net in nets]
    for net, position in zip(nets, positions, strict=True):
        if arrays := _carried_state(net):
            to_host = net.context.engine.to_host
            position.carried = [[plain.encode_array(to_host(array)) for array in arrays]]
    return positions


def gather_positions(own: list[NetPosition], communicator: Communicator) -> list[NetPosition]:
    """Rank 0's, with all ranks' layer states of the training net. Rank 0 has the test nets'."""
    first = own[0]
    if communicator.ranks == 1 or not (first.carried or first.states):
        return own
    digests = {key: zlib.crc32(json.dumps(value).encode()) for key, value in first.states.items()}
    by_rank = communicator.all_gather(digests)
    apart = [key for key in by_rank[0] if any(d.get(key) != by_rank[0][key] for d in by_rank)]
    ranks = communicator.all_gather(
        (first.carried, [first.states.get(key, [None])[0] for key in apart])
    )
    carried = [state for states, _ in ranks for state in states]
    states = {key: [values[index] for _, values in ranks] for index, key in enumerate(apart)}
    return [replace(first, carried=carried, states=first.states | states), *own[1:]]


def root_positions(nets: Sequence[Net], communicator: Communicator) -> list[NetPosition]:
    """For rank 0 to call alone. The other ranks' states are marked as unknown."""
    first, *others = own_positions(nets)
    unknown = [None] * (communicator.ranks - 1)
    return [replace(first, states={k: v + unknown for k, v in first.states.items()}), *others]


def global_batches(net: Net, param: SolverParameter) -> dict[str, int]:
    batches = net.context.ranks * param.iter_size
    return {name: layer.batch_size * batches for name, layer in net.data_layers.items()}


def prepare_setup(snapshot: Snapshot | None, context: Context) -> None:
    """Before the nets are built: let users' layers draw in `setup` what they drew in the first run.

    Rank 0 gives the snapshot.
    """
    states = snapshot.state.resume.nets[0].states if snapshot and snapshot.state.resume else {}
    wanted = saving.GENERATORS_AT_SETUP, saving.SHARING
    shared = context.communicator.broadcast({key: states[key] for key in wanted if key in states})
    saving.restore_setup_generators(shared, context)


def seek(nets: Sequence[Net], param: SolverParameter, iteration: int, saved: Resume | None) -> None:
    """Nets that the snapshot does not know go to where an unbroken run would be."""
    context = nets[0].context
    seed = context.seed
    if saved and param.random_seed < 0:
        seed = saved.seed
        log.info("Going on with the snapshot's random seed, %d", seed)
    tests = count_tests(param, iteration)
    estimated = [NetPosition(count, {}) for count in [iteration] + [tests] * len(nets[1:])]
    known = saved.nets if saved else []
    for net, position in zip(nets, known + estimated[len(known) :], strict=False):
        net.cursor.resize(net.cursor.round_size)
        net.seek(position, seed)
        _restore_carried_state(net, position)
    if saved:
        _log_changes(nets[0], param, saved)


def _log_changes(net: Net, param: SolverParameter, saved: Resume) -> None:
    if saved.ranks and saved.ranks != net.context.ranks:
        log.info(
            "The snapshot is from %d rank(s); going on with %d", saved.ranks, net.context.ranks
        )
    for name, batch in global_batches(net, param).items():
        if saved.global_batches.get(name, batch) != batch:
            require(
                not param.epochs,
                f"the snapshot has a global batch of {saved.global_batches[name]}, and this job "
                f"one of {batch}, so its epochs would be miscounted; give --global_batch "
                f"{saved.global_batches[name]}, or max_iter in place of epochs",
            )
            log.warning(
                'The global batch of "%s" changes from %d to %d; training goes on at the next '
                "record, but no longer repeats the run that wrote the snapshot",
                *(name, saved.global_batches[name], batch),
            )


def _restore_carried_state(net: Net, position: NetPosition) -> None:
    targets, context, carried = _carried_state(net), net.context, position.carried
    if net.cursor.is_test:
        carried = carried[:1] * context.ranks
    elif len(carried) != context.ranks and not saving.had_own_data(position.states):
        carried = carried[-1:] * context.ranks  # the last rank has had the last batch
    fits = len(carried) == context.ranks
    arrays = list(map(plain.decode_array, carried[context.rank])) if fits else []
    if [array.shape for array in arrays] != [target.shape for target in targets]:
        log.warning(
            "%s: the snapshot has no recurrent state for this rank count and batch size; "
            "sequences that were under way start from zero",
            net.origin,
        )
        arrays = [np.zeros(target.shape) for target in targets]
    for target, array in zip(targets, arrays, strict=True):
        target[...] = context.engine.from_host(array)


def _carried_state(net: Net) -> list[np.ndarray]:
    return [array for node in net.nodes for array in node.layer.carried_state()]
