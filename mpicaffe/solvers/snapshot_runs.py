"""Which run each snapshot under a prefix belongs to. A run never destroys another's files."""

import functools
import itertools
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mpicaffe.errors import UserError
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.contents import Snapshot, SolverState
from mpicaffe.formats.files import describe_os_error, flush_folder, writing
from mpicaffe.log import log


class Stamp(NamedTuple):
    """What a state file says of its origin. The defaults are those of Caffe's files."""

    run: str = ""
    serial: int = 0
    seed: int | None = None
    weights_checksum: int | None = None


@dataclass(frozen=True)
class Entry:
    """The two names of one iteration in one format, of which at least one exists."""

    iteration: int
    weights_path: str
    path: str  # of the state
    stamp: Stamp | None  # None if the state is missing or cannot be read

    @property
    def has_state(self) -> bool:
        return os.path.lexists(self.path)


def survey(prefix: str) -> list[Entry]:
    """Highest iteration first. No arrays are read, so a snapshot may yet prove damaged."""
    entries = []
    for iteration, hdf5 in snapshot_files.find(prefix):
        weights_path, path = snapshot_files.paths(prefix, iteration, hdf5=hdf5)
        entries.append(Entry(iteration, weights_path, path, _stamp(path)))
    return entries


class Run:
    """One start of training, with all that `--resume` adds to it."""

    def __init__(self, resumed: SolverState | None = None) -> None:
        self._id = secrets.token_hex(4)
        self._iterations: set[int] = set()  # of its snapshots on disk
        self._seed: int | None = None
        if resumed and resumed.resume and resumed.resume.earlier is not None:
            self._id = resumed.resume.run or self._id
            self._iterations = {*resumed.resume.earlier, resumed.iteration}

    def write(self, prefix: str, snapshot: Snapshot, *, also_binary: bool) -> None:
        iteration, resume = snapshot.state.iteration, snapshot.state.resume
        assert resume is not None
        entries, self._seed = survey(prefix), resume.seed
        resume.run, resume.serial = self._id, _last_serial(entries) + 1
        resume.earlier = sorted(n for n in self._iterations if n < iteration)
        others = (e for e in entries if e.path != snapshot.path and not self._has_stamped(e))
        resume.others = sorted({entry.iteration for entry in others if entry.has_state})
        # A script may save one iteration again, and then means to replace it.
        again = [e for e in entries if e.path == snapshot.path and self._owns(e) and _is_pair(e)]
        with snapshot_files.writing_partial(snapshot, also_binary=also_binary) as partials:
            _publish(prefix, partials, [path for e in again for path in (e.weights_path, e.path)])
        self._iterations.add(iteration)

    def prune(self, prefix: str, keep: int) -> None:
        """Remove all but the newest `keep` snapshots of this run."""
        for entry in [entry for entry in survey(prefix) if self._owns(entry)][keep:]:
            try:
                # The state goes first, so that none is ever without its weights.
                for path in (entry.path, entry.weights_path) if _is_pair(entry) else ():
                    with suppress(FileNotFoundError):
                        os.remove(path)
                        log.info("Removed the older snapshot file %s", path)
                self._iterations.discard(entry.iteration)
            except OSError as error:
                log.warning("%s: cannot be removed: %s", error.filename, describe_os_error(error))

    def _owns(self, entry: Entry) -> bool:
        """The first release's snapshots name no run, so their seed has to vouch for them."""
        if not (entry.stamp and entry.iteration in self._iterations):
            return False
        return entry.stamp.run == self._id if entry.stamp.run else entry.stamp.seed == self._seed

    def _has_stamped(self, entry: Entry) -> bool:
        return bool(entry.stamp and entry.stamp.run) and self._owns(entry)


def complete_interrupted(prefix: str) -> None:
    """Give a snapshot its names, if its job was killed after writing it whole. Needs the lock."""
    for partials in snapshot_files.find_partial(prefix):
        *_, (path, partial) = partials.items()
        try:
            state = snapshot_files.read(partial)
            if not (isinstance(state, SolverState) and state.resume):
                continue
            weights = snapshot_files.weights_beside(path)
            checksum = snapshot_files.read_checksum(partials.get(weights, weights))
        except UserError:
            continue
        is_latest = state.resume.serial > _last_serial(survey(prefix))
        if is_latest and checksum == state.resume.weights_checksum:
            log.info("Completing %s, which an earlier job had written when it was killed", path)
            _publish(prefix, partials)


def aside_folder(prefix: str, run: str) -> str:
    return f"{prefix}_replaced_{run}" if run.isalnum() else f"{prefix}_replaced"


def _publish(prefix: str, partials: dict[str, str], disposable: Sequence[str] = ()) -> None:
    """Rename whole files, the state last. No file is overwritten, so a kill here loses nothing."""
    doomed = []
    for path in dict.fromkeys(map(snapshot_files.state_beside, partials)):
        weights = snapshot_files.weights_beside(path)
        # The weights go first: after a kill, the state still tells which folder they are in.
        pair = [weights, path] if weights in partials else [path]
        if old := list(filter(os.path.lexists, pair)):
            moved = _move_aside(old, aside_folder(prefix, (_stamp(path) or Stamp()).run))
            if path in disposable:
                doomed = moved
            else:
                log.warning(
                    "Moved %s to %s, to make room for this run's snapshot",
                    *(" and ".join(old), os.path.dirname(moved[0])),
                )
    for path, partial in partials.items():
        with writing(path):
            os.replace(partial, path)
        flush_folder(path)
    with suppress(OSError):
        for path in doomed:
            os.remove(path)
        for path in doomed[:1]:
            os.rmdir(os.path.dirname(path))


def _move_aside(paths: list[str], folder: str) -> list[str]:
    """Into the folder, or a numbered one beside it if these names are taken there."""
    for place in itertools.chain([folder], (f"{folder}.{n}" for n in itertools.count(2))):
        targets = [os.path.join(place, os.path.basename(path)) for path in paths]
        if not any(map(os.path.lexists, targets)):
            break
    for path, target in zip(paths, targets, strict=True):
        with writing(target):
            os.makedirs(place, exist_ok=True)
            os.rename(path, target)
    flush_folder(targets[0])
    return targets


def _is_pair(entry: Entry) -> bool:
    """False if other weights than the state's lie beside it."""
    if not (entry.stamp and entry.stamp.run and os.path.lexists(entry.weights_path)):
        return True
    with suppress(UserError):
        return snapshot_files.read_checksum(entry.weights_path) == entry.stamp.weights_checksum
    return False


def _last_serial(entries: list[Entry]) -> int:
    return max((entry.stamp.serial for entry in entries if entry.stamp), default=0)


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
        return _read_stamp(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except (OSError, UserError):
        return None


@functools.cache  # each snapshot surveys all the others
def _read_stamp(path: str, version: object) -> Stamp:
    resume = snapshot_files.read_resume(path)
    if resume is None:
        return Stamp()
    return Stamp(resume.run, resume.serial, resume.seed, resume.weights_checksum)
