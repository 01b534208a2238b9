"""Finding, reading and writing weights and solver state, in either format."""

import os

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, hdf5
from mpicaffe.formats.contents import SolverState, Weights
from mpicaffe.formats.files import read_bytes, replacing
from mpicaffe.log import log


def read_weights(path: str) -> Weights:
    content = _read(_existing(path))
    if isinstance(content, SolverState):
        raise UserError(f"{path}: is a solver state, not weights; resume it with --snapshot")
    return content


def read_state(path: str) -> SolverState:
    """The state, with `weights_path` pointing at the file to load."""
    path = _existing(path)
    state = _read(path)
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


def _read(path: str) -> Weights | SolverState:
    is_hdf5 = read_bytes(path, len(hdf5.SIGNATURE)) == hdf5.SIGNATURE
    return hdf5.read(path) if is_hdf5 else binaryproto.read(path)


def _existing(path: str) -> str:
    """Scripts written for one snapshot format keep working with the other."""
    other = path.removesuffix(".h5") if path.endswith(".h5") else path + ".h5"
    if not os.path.exists(path) and os.path.isfile(other):
        log.warning("%s does not exist; using %s", path, other)
        return other
    return path
