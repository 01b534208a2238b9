"""The snapshot that `--resume` goes on from."""

import os
from collections.abc import Sequence
from dataclasses import replace

from mpicaffe.core.context import Context
from mpicaffe.errors import UserError, require
from mpicaffe.formats import contents, snapshot_files
from mpicaffe.formats.contents import Snapshot
from mpicaffe.formats.files import read_bytes
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.solvers.snapshots.runs import Entry, aside_folder, survey

_ADVICE = "give --snapshot or --weights without --resume, or another snapshot_prefix"


def newest_whole(param: SolverParameter) -> Snapshot | None:
    """That of the run that wrote last under the prefix, or None if there are no snapshots.

    It changes no file. Rank 0 calls it, after `folder.claiming`.
    """
    prefix = param.snapshot_prefix
    entries = _without_lone_weights(survey(prefix), param)
    if not entries:
        log.info("There is no snapshot under the prefix %s: starting afresh", prefix)
        return None
    faults = {entry: _fault(entry) for entry in entries if entry.stamp is None}
    for entry in _of_last_run(prefix, entries):
        try:
            snapshot = snapshot_files.read_snapshot(entry.path)
        except UserError as error:
            faults[entry] = _bearable(entry, error)
            continue
        _log_passed_over([e for e in entries if e.iteration > entry.iteration], faults)
        return snapshot
    raise UserError(
        f"the last run under the prefix {prefix} has no snapshot that can be resumed "
        f"({'; '.join(list(faults.values())[:3])}); {_ADVICE}"
    )


def with_weights_of(snapshot: Snapshot | None, context: Context) -> Context:
    """All ranks call it, and only rank 0 has the snapshot."""
    path = context.communicator.broadcast(snapshot.state.weights_path if snapshot else "")
    return replace(context, resumed_weights=path)


def _without_lone_weights(entries: list[Entry], param: SolverParameter) -> list[Entry]:
    """Leave out the weights files that do not stand for any work to resume."""
    given = {os.path.realpath(path.strip()) for each in param.weights for path in each.split(",")}
    states = {entry.iteration for entry in entries if entry.has_state}
    entries = [
        entry
        for entry in entries
        if entry.has_state
        or not (entry.iteration in states or os.path.realpath(entry.weights_path) in given)
    ]
    # Caffe and the first release leave this if they are killed within their first snapshot.
    if len(entries) == 1 and not states and entries[0].iteration <= param.snapshot:
        log.warning("Passing over %s: it has no solver state", entries[0].weights_path)
        return []
    return entries


def _of_last_run(prefix: str, entries: list[Entry]) -> list[Entry]:
    """Newest first. Caffe's states, the first release's and damaged ones have no serial: they came
    after the highest serial if that snapshot has not seen them.
    """
    unstamped = [entry for entry in entries if entry.stamp and not entry.serial]
    stamped = sorted((entry for entry in entries if entry.serial), key=lambda entry: -entry.serial)
    if not stamped:
        return unstamped
    last = snapshot_files.read_resume(stamped[0].path)
    assert last is not None
    earlier, unseen = last.earlier or [], [e for e in entries if e.iteration not in last.others]
    if newcomers := [entry for entry in unseen if entry in unstamped]:
        return newcomers
    for entry in unseen:
        if entry.stamp is None and entry.has_state and entry.iteration < stamped[0].iteration:
            replaced = os.path.join(aside_folder(prefix, last.run), os.path.basename(entry.path))
            require(
                entry.iteration in earlier and not os.path.exists(replaced),
                f"{entry.path} is damaged, and its run wrote after that of {stamped[0].path}; "
                f"remove it, or {_ADVICE}",
            )
    own = [entry for entry in stamped if entry.stamp and entry.stamp.run == last.run]
    return own + [entry for entry in unstamped if entry.iteration in earlier]


def _fault(entry: Entry) -> str:
    if not entry.has_state:
        return f"{entry.weights_path} has no solver state"
    try:
        snapshot_files.read_resume(entry.path)
    except UserError as error:
        return _bearable(entry, error)
    raise UserError(f"{entry.path}: could not be read a moment ago; try again")


def _bearable(entry: Entry, error: UserError) -> str:
    """Fails if a file cannot be opened, or is of a newer format: it may well be whole."""
    for path in filter(os.path.exists, (entry.path, entry.weights_path)):
        read_bytes(path, 1)
    if str(error).endswith(contents.UPGRADE_ADVICE):
        raise error
    return str(error)


def _log_passed_over(higher: Sequence[Entry], faults: dict[Entry, str]) -> None:
    for entry, fault in faults.items():
        if entry.stamp or entry in higher:
            log.warning("Passing over the snapshot of iteration %d: %s", entry.iteration, fault)
    if older := [entry for entry in higher if entry not in faults]:
        log.warning(
            "Passing over %d snapshot(s) up to %s: they were written before the one resumed",
            *(len(older), older[0].path),
        )
