"""How far the nets have got in their data, their random numbers and their recurrent state."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpicaffe.formats.contents import NetPosition, Resume
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.solvers.sync import Sync


def own_positions(nets: Sequence[Net]) -> list[NetPosition]:
    """With the carried state of this rank alone."""
    positions = [net.position() for net in nets]
    for net, position in zip(nets, positions, strict=True):
        if arrays := _carried_state(net):
            position.carried = [[_encode(net.context.engine.to_host(array)) for array in arrays]]
    return positions


def gather_positions(nets: Sequence[Net], own: list[NetPosition], sync: Sync) -> list[NetPosition]:
    if not any(position.carried for position in own):
        return own
    ranks = sync.gather([position.carried for position in own])
    return [
        replace(
            position,
            carried=[state for carried in ranks[: net.context.ranks] for state in carried[index]],
        )
        for index, (net, position) in enumerate(zip(nets, own, strict=True))
    ]


def global_batches(net: Net, param: SolverParameter) -> dict[str, int]:
    batches = net.context.ranks * param.iter_size
    return {name: layer.batch_size * batches for name, layer in net.data_layers.items()}


def seek(nets: Sequence[Net], param: SolverParameter, iteration: int, saved: Resume | None) -> None:
    """Nets that the snapshot does not know go to where an unbroken run would be."""
    context = nets[0].context
    seed = context.seed
    if saved and param.random_seed < 0:
        seed = saved.seed
        log.info("Going on with the snapshot's random seed, %d", seed)
    passes = 1 if saved and saved.round_is_pass else param.iter_size
    nets[0].progress.resize(context.ranks * passes)
    tests = range(0, iteration, param.test_interval or 1)[not param.test_initialization :]
    estimated = [NetPosition(count, {}) for count in [iteration] + [len(tests)] * len(nets[1:])]
    known = saved.nets if saved else []
    for net, position in zip(nets, known + estimated[len(known) :], strict=False):
        net.progress.resize(net.progress.round_size)
        net.seek(position, seed)
        _restore_carried_state(net, position.carried)
    if saved:
        _log_changes(nets[0], param, saved)


def _log_changes(net: Net, param: SolverParameter, saved: Resume) -> None:
    if saved.ranks and saved.ranks != net.context.ranks:
        log.info(
            "The snapshot is from %d rank(s); going on with %d", saved.ranks, net.context.ranks
        )
    for name, batch in global_batches(net, param).items():
        if saved.global_batches.get(name, batch) != batch:
            log.warning(
                'The global batch of "%s" changes from %d to %d; training goes on at the next '
                "record, but no longer repeats the run that wrote the snapshot",
                *(name, saved.global_batches[name], batch),
            )


def _restore_carried_state(net: Net, carried: list[list[str]]) -> None:
    targets, context = _carried_state(net), net.context
    arrays = list(map(_decode, carried[context.rank])) if len(carried) == context.ranks else []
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


def _encode(array: np.ndarray) -> str:
    file = io.BytesIO()
    np.save(file, array)
    return base64.b64encode(file.getbuffer()).decode()


def _decode(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)))
