"""Finding, reading and writing weights and solver state, in either format."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from mpicaffe.errors import UserError, require
from mpicaffe.formats import binaryproto, hdf5
from mpicaffe.formats.contents import Resume, Snapshot, SolverState, Weights
from mpicaffe.formats.files import describe_os_error, flush, partial_file, read_bytes, writing
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.log import log

_NAME = r"_iter_(0|[1-9][0-9]*)\.(?:caffemodel|solverstate)(\.h5)?"


def paths(prefix: str, iteration: int, *, hdf5: bool) -> tuple[str, str]:
    """The paths of a snapshot's weights and of its solver state."""
    stem, suffix = f"{prefix}_iter_{iteration}", ".h5" * hdf5
    return f"{stem}.caffemodel{suffix}", f"{stem}.solverstate{suffix}"


def weights_beside(path: str) -> str:
    """The name of the weights in the snapshot that a file belongs to."""
    return re.sub(r"\.solverstate(\.h5)?$", r".caffemodel\1", path)


def state_beside(path: str) -> str:
    return re.sub(r"\.caffemodel(\.h5)?$", r".solverstate\1", path)


def find(prefix: str) -> list[tuple[int, bool]]:
    """The iterations that have a file under the prefix, highest first, and whether in HDF5."""
    matches = _matching(prefix, re.escape(os.path.basename(prefix)) + _NAME)
    return sorted({(int(match[1]), bool(match[2])) for match in matches}, reverse=True)


def find_partial(prefix: str) -> list[dict[str, str]]:
    """The temporary files that killed jobs have left: for each snapshot, by their final names."""
    folder, name = os.path.split(prefix)
    matches = _matching(prefix, rf"\.({re.escape(name)}{_NAME})\.([0-9]+)\.partial")
    writes: dict[tuple[str, str], dict[str, str]] = {}
    for match in sorted(matches, key=lambda match: match[1]):  # the state last
        path, partial = (os.path.join(folder, name) for name in match.group(1, 0))
        writes.setdefault((match[2], match[4]), {})[path] = partial
    return list(writes.values())


def read_snapshot(path: str, *, is_edited: bool = False) -> Snapshot:
    """`is_edited` says that the weights have been changed on purpose."""
    state = read_state(path)
    if not state.weights_path:
        return Snapshot(path, state, None)
    weights = read_weights(state.weights_path)
    expected = state.resume.weights_checksum if state.resume else None
    if expected is not None and expected != read_checksum(state.weights_path):
        require(
            is_edited or weights.is_edited,
            f"{path}: was saved with other weights than those in {state.weights_path}; "
            "if you changed them on purpose, give both files, with --snapshot and --weights "
            "(in a script: restore(state, edited=True))",
        )
        log.info("%s has been edited since the snapshot", state.weights_path)
        weights.is_edited = True
    return Snapshot(path, state, weights)


def read_weights(path: str) -> Weights:
    content = read(_existing(path))
    if isinstance(content, SolverState):
        raise UserError(f"{path}: is a solver state, not weights; resume it with --snapshot")
    return content


class Definitions(NamedTuple):
    """What a weights file says of the net that saved it. HDF5 files say nothing."""

    layers: list[LayerParameter]
    is_ours: bool  # whether mpicaffe wrote it


def read_definitions(path: str) -> Definitions:
    layers = [] if _is_hdf5(path) else binaryproto.read_definitions(path)
    return Definitions(layers, read_checksum(path) is not None)


def read_state(path: str) -> SolverState:
    """The state, with `weights_path` pointing at the file to load."""
    path = _existing(path)
    state = read(path)
    if isinstance(state, Weights):
        raise UserError(f"{path}: holds weights, not a solver state; start from it with --weights")
    if state.weights_path:
        # The pair may have been renamed or moved, and its old names be another run's by now.
        beside = os.path.join(os.path.dirname(path), os.path.basename(state.weights_path))
        places = weights_beside(path), beside, state.weights_path
        found = [place for place in places if place != path and os.path.exists(place)]
        require(found, f"{path}: its weights, {state.weights_path}, are missing")
        state.weights_path = found[0]
    return state


@contextmanager
def writing_partial(snapshot: Snapshot, *, also_binary: bool) -> Iterator[dict[str, str]]:
    """Write the files under temporary names, and yield those by the names that they are to get.

    The state comes last, so if it is whole, all are. `also_binary` adds a .caffemodel to HDF5.
    """
    state, weights = snapshot.state, snapshot.weights
    assert weights and state.resume
    writer = hdf5 if snapshot.path.endswith(".h5") else binaryproto
    targets = {state.weights_path.removesuffix(".h5"): binaryproto} if also_binary else {}
    targets |= {state.weights_path: writer, snapshot.path: writer}
    with ExitStack() as stack:
        partials = {path: stack.enter_context(partial_file(path)) for path in targets}
        for path, partial in partials.items():
            with writing(path):
                if path == snapshot.path:
                    state.resume.weights_checksum = read_checksum(partials[state.weights_path])
                    writer.write_state(partial, state)
                else:
                    targets[path].write_weights(partial, weights)
                flush(partial)
        yield partials


def _matching(prefix: str, pattern: str) -> list[re.Match[str]]:
    folder = os.path.dirname(prefix) or "."
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UserError(f"{folder}: cannot be listed: {describe_os_error(error)}") from None
    return [match for name in names if (match := re.fullmatch(pattern, name))]


def read(path: str) -> Weights | SolverState:
    return hdf5.read(path) if _is_hdf5(path) else binaryproto.read(path)


def read_resume(path: str) -> Resume | None:
    """A state's resume record alone: quick, but not checked against the file's checksum."""
    return hdf5.read_resume(path) if _is_hdf5(path) else binaryproto.read_resume(path)


def read_checksum(path: str) -> int | None:
    """The checksum that is stored in the file, if any."""
    return hdf5.read_checksum(path) if _is_hdf5(path) else binaryproto.read_checksum(path)


def _is_hdf5(path: str) -> bool:
    return read_bytes(path, len(hdf5.SIGNATURE)) == hdf5.SIGNATURE


def _existing(path: str) -> str:
    """Scripts written for one snapshot format keep working with the other."""
    other = path.removesuffix(".h5") if path.endswith(".h5") else path + ".h5"
    if not os.path.exists(path) and os.path.isfile(other):
        log.warning("%s does not exist; using %s", path, other)
        return other
    return path
