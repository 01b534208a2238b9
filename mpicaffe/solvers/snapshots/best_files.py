"""PREFIX_best.caffemodel, and PREFIX_best.json, which says what it is. Rank 0 alone uses them."""

import glob
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mpicaffe.formats import binaryproto, hdf5
from mpicaffe.formats.contents import Weights
from mpicaffe.formats.files import replacing


@dataclass(frozen=True)
class BestRecord:
    search: str  # see Standing
    output: str
    value: float | None = None  # None until a test has given a number
    iteration: int | None = None
    is_extra: bool = False  # whether that iteration has a snapshot only for being the best
    last_test: int = 0  # an iteration
    tests_without_gain: int = 0


def record_path(prefix: str) -> str:
    return f"{prefix}_best.json"


def weights_path(prefix: str, *, is_hdf5: bool) -> str:
    return f"{prefix}_best.caffemodel{'.h5' * is_hdf5}"


def all_paths(prefix: str) -> list[str]:
    """The record comes last, so that after a kill it still tells whose the others are."""
    weights = [weights_path(prefix, is_hdf5=is_hdf5) for is_hdf5 in (False, True)]
    return [*weights, record_path(prefix)]


def read_record(prefix: str) -> BestRecord | None:
    """None if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        fields = json.loads(Path(record_path(prefix)).read_bytes())
        return BestRecord(**{k: v for k, v in fields.items() if k in BestRecord.__annotations__})
    return None


def write_record(prefix: str, record: BestRecord) -> None:
    with replacing(record_path(prefix)) as partial:
        Path(partial).write_text(json.dumps(asdict(record), indent=2) + "\n")


def write_weights(prefix: str, weights: Weights, *, is_hdf5: bool) -> None:
    folder, name = os.path.split(prefix)
    for left in Path(folder).glob(f".{glob.escape(name)}_best.[cj]*.partial"):  # by a killed job
        left.unlink(missing_ok=True)
    with replacing(weights_path(prefix, is_hdf5=is_hdf5)) as partial:
        (hdf5 if is_hdf5 else binaryproto).write_weights(partial, weights)
