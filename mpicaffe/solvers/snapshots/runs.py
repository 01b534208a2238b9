"""Which run each snapshot under a prefix belongs to. A run never destroys another's files."""

import functools
import itertools
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mpicaffe.errors import UserError
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.contents import Snapshot, SolverState
from mpicaffe.formats.files import describe_os_error, flush_folder, writing
from mpicaffe.log import log
from mpicaffe.solvers.snapshots import best_files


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

    @property
    def serial(self) -> int:
        """0 unless the state names its run."""
        return self.stamp.serial if self.stamp else 0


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

    @property
    def name(self) -> str:
        return self._id

    def write(self, prefix: str, snapshot: Snapshot, *, also_binary: bool) -> None:
        iteration, resume = snapshot.state.iteration, snapshot.state.resume
        assert resume is not None
        entries, self._seed = survey(prefix), resume.seed
        resume.run, resume.serial = self._id, _last_serial(entries) + 1
        resume.earlier = sorted(n for n in self._iterations if n < iteration)
        own = set(self._own(entries))
        others = (e for e in entries if not (e.serial and e in own))
        resume.others = sorted(
            {e.iteration for e in others if e.has_state and e.path != snapshot.path}
        )
        # A script may save one iteration again, and then means to replace it.
        is_repeat = any(entry.path == snapshot.path and _is_pair(entry) for entry in own)
        with snapshot_files.writing_partial(snapshot, also_binary=also_binary) as partials:
            _publish(prefix, partials, is_repeat=is_repeat)
        self._iterations.add(iteration)

    def prune(self, prefix: str, keep: int) -> None:
        """Remove all but the newest `keep` snapshots of this run, and the best."""
        best = best_files.read_record(prefix)
        for entry in self._own(survey(prefix))[keep:]:
            if not (best and best.iteration == entry.iteration):
                self._remove(entry)

    def remove(self, prefix: str, iteration: int) -> None:
        """Unless it is this run's newest."""
        for entry in self._own(survey(prefix))[1:]:
            if entry.iteration == iteration:
                self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        try:
            # The state goes first, so that none is ever without its weights.
            for path in (entry.path, entry.weights_path) if _is_pair(entry) else ():
                with suppress(FileNotFoundError):
                    os.remove(path)
                    log.info("Removed the older snapshot file %s", path)
            self._iterations.discard(entry.iteration)
        except OSError as error:
            log.warning("%s: cannot be removed: %s", error.filename, describe_os_error(error))

    def _own(self, entries: list[Entry]) -> list[Entry]:
        """One for each iteration: a damaged one of the other format may lie beside it."""
        own: dict[int, Entry] = {}
        for entry in sorted(entries, key=lambda entry: (-entry.iteration, entry.serial)):
            stamp = entry.stamp
            # The first release's snapshots name no run, so their seed has to vouch for them.
            is_own = stamp and (stamp.run == self._id if stamp.run else stamp.seed == self._seed)
            if is_own and entry.iteration in self._iterations:
                own[entry.iteration] = entry
        return list(own.values())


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


def set_best_aside(prefix: str, paths: list[str]) -> None:
    """Move those of these files that exist, which another search or the user has made."""
    if paths := list(filter(os.path.lexists, paths)):
        record = best_files.read_record(prefix)
        moved = _move_aside(paths, aside_folder(prefix, record.search if record else ""))
        folder = os.path.dirname(moved[paths[0]])
        log.warning("Moved %s to %s, to make room for a new best", ", ".join(moved), folder)


def aside_folder(prefix: str, run: str) -> str:
    return f"{prefix}_replaced_{run}" if run.isalnum() else f"{prefix}_replaced"


def _publish(prefix: str, partials: dict[str, str], *, is_repeat: bool = False) -> None:
    """Rename whole files, the state last. No file is overwritten, so a kill here loses nothing."""
    replaced = []
    for state in dict.fromkeys(map(snapshot_files.state_beside, reversed(partials))):
        folder = aside_folder(prefix, (_stamp(state) or Stamp()).run)
        moved = _move_aside(_in_the_way(state, partials), folder)
        if is_repeat and state in partials:
            replaced = [moved.pop(path) for path in partials if path in moved]
        if moved:
            (folder,) = set(map(os.path.dirname, moved.values()))
            log.warning("Moved %s to %s, to make room for a new snapshot", ", ".join(moved), folder)
    for path, partial in partials.items():
        with writing(path):
            os.replace(partial, path)
        flush_folder(path)
    for path in replaced:
        with suppress(OSError):
            os.remove(path)
            os.rmdir(os.path.dirname(path))  # once it is empty


def _in_the_way(state: str, partials: dict[str, str]) -> list[str]:
    """The state comes last, so that after a kill it still tells where the others have gone."""
    weights = snapshot_files.weights_beside(state)
    paths = [weights, state] if weights in partials else [state]
    paths = list(filter(os.path.lexists, paths))
    # A .caffemodel without a state is a copy of the HDF5 weights, and must not pass for the new.
    copy = weights.removesuffix(".h5")
    is_copy = os.path.lexists(copy) and not os.path.lexists(snapshot_files.state_beside(copy))
    return [copy, *paths] if weights in paths and copy != weights and is_copy else paths


def _move_aside(paths: list[str], folder: str) -> dict[str, str]:
    """Into the folder, or a numbered one if these names are taken there. Returns where each is."""
    for place in itertools.chain([folder], (f"{folder}.{n}" for n in itertools.count(2))):
        targets = {path: os.path.join(place, os.path.basename(path)) for path in paths}
        if not any(map(os.path.lexists, targets.values())):
            break
    for path, target in targets.items():
        with writing(target):
            os.makedirs(place, exist_ok=True)
            os.rename(path, target)
        flush_folder(target)
    return targets


def _is_pair(entry: Entry) -> bool:
    """False if other weights than the state's lie beside it."""
    if not (entry.stamp and entry.stamp.run and os.path.lexists(entry.weights_path)):
        return True
    with suppress(UserError):
        return snapshot_files.read_checksum(entry.weights_path) == entry.stamp.weights_checksum
    return False


def _last_serial(entries: list[Entry]) -> int:
    return max((entry.serial for entry in entries), default=0)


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
