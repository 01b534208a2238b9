"""What a database, a weights file, a snapshot or a mean file holds, as lines of text."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpicaffe.data.class_names import stored_class_names
from mpicaffe.data.databases import Database, open_database
from mpicaffe.data.datums import unpack_datum
from mpicaffe.data.label_order import is_sorted_by_label
from mpicaffe.data.record_kinds import kind_of
from mpicaffe.errors import format_shape
from mpicaffe.formats import binaryproto, snapshot_files
from mpicaffe.formats.contents import SolverState, Weights
from mpicaffe.tools.mean import is_mean_file
from mpicaffe.tools.output import printable
from mpicaffe.tools.progress import track
from mpicaffe.tools.workers import map_in_order

_MOST_ROWS = 20


def describe(path: str, records: int) -> Iterator[str]:
    """A database's first `records` are read, or all for 0."""
    if os.path.basename(path) == "data.mdb":
        path = os.path.dirname(path) or "."
    if os.path.isdir(path):
        yield from _database(open_database(path), records)
    elif is_mean_file(path):
        yield from _mean(path, binaryproto.read_blob(path))
    elif isinstance(content := snapshot_files.read(path), Weights):
        yield from _weights(path, content)
    else:
        yield from _state(path, content)


def _database(database: Database, limit: int) -> Iterator[str]:
    records = kind_of(database)

    def examine(item: tuple[bytes, bytes]) -> tuple[str, Any]:
        name = database.describe(item[0])
        datum, label = records.parse(item[1], name)
        pixels = unpack_datum(datum, name).pixels
        kind = "bytes" if pixels.itemsize == 1 else "floats"
        kind = "encoded" if datum.encoded else kind
        kind += "" if pixels.itemsize == 1 or np.isfinite(pixels).all() else ", NOT FINITE"
        return f"{format_shape(pixels.shape)} {kind}", label

    count = min(len(database), limit or len(database))
    shapes, order = Counter[str](), []
    items = itertools.islice(database.items(), count)
    for shape, label in track(map_in_order(examine, items), count, "records"):
        shapes[shape] += 1
        order.append(label)

    size = sum(entry.stat().st_size for entry in os.scandir(database.path))
    yield f"{database.path}: {database.backend}, {len(database)} records, {size / 1e6:.1f} MB"
    yield f"first key: {printable(database.item(0)[0].decode(errors='backslashreplace'))}"
    if count < len(database):
        yield f"of its first {count} records (--records=0 reads all):"
    yield from table([("shape", "records"), *shapes.most_common()], _MOST_ROWS)
    names = dict(enumerate(stored_class_names(database.path)))
    yield from (records.describe or describe_labels)(order, names)


def describe_labels(order: Sequence[int], names: dict[int, str]) -> Iterator[str]:
    labels = Counter(order)
    yield f"{len(labels)} label(s), from {min(labels)} to {max(labels)}"
    rows = [(label, labels[label], names.get(label, "")) for label in sorted(labels)]
    yield from table([("label", "records", "class" if names else ""), *rows], _MOST_ROWS)
    if is_sorted_by_label(order):
        yield "The records are sorted by label: shuffle them for training."


def _mean(path: str, mean: np.ndarray) -> Iterator[str]:
    yield f"{path}: a mean image or other single blob, {format_shape(mean.shape)}"
    planes = mean.reshape(-1, *(1, 1, *mean.shape)[-2:])
    rows = [(channel, f"{plane.mean(dtype=float):g}") for channel, plane in enumerate(planes)]
    yield from table([("channel", "mean"), *rows], _MOST_ROWS)


def _weights(path: str, weights: Weights) -> Iterator[str]:
    layers = [layer for layer in weights.layers if layer.blobs]
    count = sum(array.size for layer in layers for array in layer.blobs.values())
    net = f' of "{printable(weights.net_name)}"' if weights.net_name else ""
    yield f"{path}: weights{net}, {count} values in {len(layers)} layer(s)"
    rows = [
        (layer.name, index, format_shape(array.shape), array.dtype, *_statistics(array))
        for layer in layers
        for index, array in sorted(layer.blobs.items())
    ]
    yield from table([("layer", "blob", "shape", "type", "min", "max", "mean", "std", ""), *rows])


def _statistics(array: np.ndarray) -> tuple[str, ...]:
    finite = np.isfinite(array)
    values = array if finite.all() else array[finite]
    note = f"{array.size - values.size} NOT FINITE" if values.size < array.size else ""
    if not values.size:
        return "", "", "", "", note
    with np.errstate(all="ignore"):
        figures = values.min(), values.max(), values.mean(dtype=float), values.std()
    return *(f"{figure:.3g}" for figure in figures), note


def _state(path: str, state: SolverState) -> Iterator[str]:
    yield f"{path}: a solver state at iteration {state.iteration}"
    yield f"rate steps taken: {state.current_step}"
    count = sum(blob.size for blob in state.history)
    yield f"history: {count} values in {len(state.history)} blobs"
    if state.resume:
        yield f"solver type: {printable(state.resume.solver_type)}"
        if state.resume.is_averaged:
            yield "The history ends with the trained weights. The weights file has their average."
        yield f"random seed: {state.resume.seed}"
        for index, net in enumerate(state.resume.nets):
            which = f"test net #{index - 1}" if index else "training net"
            for name, count in net.records.items():
                yield f'records read into "{printable(name)}" of the {which}: {count}'
    else:
        yield "It has no data position, as with Caffe: a resume works that out from the iteration."
    if weights_path := snapshot_files.read_state(path).weights_path:
        yield from _weights(weights_path, snapshot_files.read_weights(weights_path))


def table(rows: Sequence[Sequence[object]], most: int | None = None) -> Iterator[str]:
    shown = [[printable(str(cell)) for cell in row] for row in rows[: most and most + 1]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    if len(shown) < len(rows):
        yield f"  and {len(rows) - len(shown)} more"
