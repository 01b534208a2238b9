"""Finding, reading and writing weights and solver state, in either format."""

import os
import re
from contextlib import suppress

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, hdf5
from mpicaffe.formats.contents import Snapshot, SolverState, Weights
from mpicaffe.formats.files import describe_os_error, read_bytes, replacing
from mpicaffe.log import log

_NAME = r"_iter_(0|[1-9][0-9]*)\.(?:caffemodel|solverstate)(\.h5)?"


def paths(prefix: str, iteration: int, *, hdf5: bool) -> tuple[str, str]:
    """Those of the weights and of the state."""
    stem, suffix = f"{prefix}_iter_{iteration}", ".h5" * hdf5
    return f"{stem}.caffemodel{suffix}", f"{stem}.solverstate{suffix}"


def find(prefix: str) -> list[tuple[int, bool]]:
    """The iterations that have a file under the prefix, highest first, and whether in HDF5."""
    matches = _matching(prefix, re.escape(os.path.basename(prefix)) + _NAME)
    return sorted({(int(match[1]), bool(match[2])) for match in matches}, reverse=True)


def find_partial(prefix: str) -> list[str]:
    """What a job leaves if it is killed while it writes."""
    folder, name = os.path.split(prefix)
    matches = _matching(prefix, rf"\.{re.escape(name)}{_NAME}\.[0-9]+\.partial")
    return [os.path.join(folder, match[0]) for match in matches]


def read_snapshot(path: str) -> Snapshot:
    state = read_state(path)
    return Snapshot(path, state, read_weights(state.weights_path) if state.weights_path else None)


def read_weights(path: str) -> Weights:
    content = read(_existing(path))
    if isinstance(content, SolverState):
        raise UserError(f"{path}: is a solver state, not weights; resume it with --snapshot")
    return content


def read_state(path: str) -> SolverState:
    """The state, with `weights_path` pointing at the file to load."""
    path = _existing(path)
    state = read(path)
    if isinstance(state, Weights):
        raise UserError(f"{path}: holds weights, not a solver state; start from it with --weights")
    if state.weights_path:
        # The pair may have been moved or copied since it was written.
        beside = os.path.join(os.path.dirname(path), os.path.basename(state.weights_path))
        if os.path.exists(beside):
            state.weights_path = beside
        elif not os.path.exists(state.weights_path):
            raise UserError(f"{path}: its weights, {state.weights_path}, are missing")
    return state


def write_snapshot(state_path: str, state: SolverState, weights: Weights) -> None:
    """Write both files whole, then give the weights their name, and the state last."""
    writer = hdf5 if state_path.endswith(".h5") else binaryproto
    with replacing(state_path) as partial_state:
        writer.write_state(partial_state, state)
        with replacing(state.weights_path) as partial_weights:
            writer.write_weights(partial_weights, weights)
            with suppress(FileNotFoundError):
                os.remove(state_path)  # another run's, which must never meet these weights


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
    is_hdf5 = read_bytes(path, len(hdf5.SIGNATURE)) == hdf5.SIGNATURE
    return hdf5.read(path) if is_hdf5 else binaryproto.read(path)


def _existing(path: str) -> str:
    """Scripts written for one snapshot format keep working with the other."""
    other = path.removesuffix(".h5") if path.endswith(".h5") else path + ".h5"
    if not os.path.exists(path) and os.path.isfile(other):
        log.warning("%s does not exist; using %s", path, other)
        return other
    return path
