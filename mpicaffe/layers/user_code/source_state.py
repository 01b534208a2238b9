"""Where a user's data layer has got to, and the signs of how its stream differs among ranks."""

from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpicaffe.formats import plain
from mpicaffe.layers.base import Layer
from mpicaffe.layers.user_code import changes
from mpicaffe.layers.user_code.attributes import Entry, Kind, Path, Table, describe, noting_uses
from mpicaffe.layers.user_code.changes import LARGEST
from mpicaffe.layers.user_code.orders import LARGEST_COPIED, Orders
from mpicaffe.layers.user_code.state import DeclaredState, ObservedState, UserState

WATCHED = 2  # how many of a layer's first batches are watched
_MOST_LISTED = 256  # sequences, or numbers
_SMALL_SEQUENCE = 1 << 16  # bytes
_SHORTEST_ORDER = 16  # a shorter sequence is more likely a shape, or a batch's random offsets


def create_state(layer: Layer, instance: Any, hidden: Collection[str]) -> UserState:
    if hasattr(instance, "state_dict") or hasattr(instance, "load_state_dict"):
        return DeclaredState(layer, instance, hidden)
    return (ObservedState if layer.param.bottom else SourceState)(layer, instance, hidden)


@dataclass(frozen=True)
class Signs:
    """What the ranks compare once a data layer has given a batch. Numbers are digests."""

    everything: int
    settings: int  # what the batch has left as it was, and the orders that it has drawn
    records: int  # its sequences, in any order
    generators: int | None  # its own, if it has any
    cursors: frozenset[tuple[Path, int]]  # the integers that have grown, the lists that have moved
    integers: frozenset[tuple[Path, int]]  # as they were before
    has_stream: bool
    has_moved: bool

    @classmethod
    def of(cls, before: Table, after: Table) -> "Signs":
        values = {path: entry for path, entry in after.items() if entry.kind is Kind.PLAIN}
        drawn = {p: e.digest for p, e in values.items() if isinstance(e.value, plain.GENERATORS)}
        settings = {
            path: entry.digest
            for path, entry in values.items()
            if path not in drawn
            and not isinstance(entry.value, float)  # most likely a time
            and (_is_drawn(entry) or not entry.differs(before.get(path)))
        }
        integers = {path: int(e.value) for path, e in before.items() if _is_integer(e)}
        integers = dict(list(integers.items())[:_MOST_LISTED])
        grown = (p for p, was in integers.items() if _is_integer(after.get(p)))
        cursors = {(p, int(after[p].value)) for p in grown if after[p].value > integers[p]}
        moved = {path: entry for path, entry in values.items() if entry.differs(before.get(path))}
        cursors |= {
            (path, entry.digest)
            for path, entry in moved.items()
            if path in before and isinstance(entry.value, list | deque) and len(entry.value) > 1
        }
        return cls(
            plain.digest({path: entry.digest for path, entry in values.items()})[0],
            plain.digest(settings)[0],
            plain.digest(_contents(before))[0],
            plain.digest(drawn)[0] if drawn else None,
            frozenset(cursors),
            frozenset(integers.items()),
            any(entry.kind is Kind.STREAM for entry in after.values()),
            bool(changes.differing(after, before)),
        )


class SourceState(ObservedState):
    """A data layer's. It is restored whole or not at all: the layer can also be run forward."""

    def __init__(self, layer: Layer, instance: Any, hidden: Collection[str]) -> None:
        super().__init__(layer, instance, hidden)
        self._contents: dict[Path, int] = {}
        self._orders: Orders | None = None
        self._set_first: list[set[str]] = []  # by watched batch: attributes set before any read
        self._is_loaded = False  # if so, an earlier run has watched it already

    def start(self) -> None:
        if not self.first:
            super().start()
            self._contents, self._orders = _contents(self.first), Orders(self.first)

    @contextmanager
    def running(self, part: str) -> Iterator[None]:
        is_watched, written = len(self._set_first) < WATCHED, set[str]()
        with noting_uses(self._instance, set(), written) if is_watched else nullcontext():
            yield
        if is_watched:
            self._set_first.append(written)
        # A number that setup drew at random may come up again just at a snapshot.
        for name, value in list(vars(self._instance).items()):
            entry = self.first.get(("self", name))
            if entry is None or entry.value is value:
                continue
            if entry.kind is Kind.PLAIN and entry.size <= LARGEST_COPIED:
                self._moved.add(("self", name))

    def save(self) -> Any:
        if self._orders is None or any(e.kind is Kind.STREAM for e in self.first.values()):
            return self._save()  # a worker may be reading the lists
        shuffles = self._orders.undo()
        try:
            return self._save() | {"shuffles": shuffles}
        finally:
            self._orders.apply(shuffles)

    def load(self, saved: Any) -> str | None:
        if "changes" not in saved:
            return "it had a state_dict when the snapshot was written"
        if saved["lost"]:
            return f"{saved['lost'][0]} cannot be saved"
        shuffles = saved.get("shuffles", [])
        if self._orders is None:  # a script's early look, which must leave the first orders
            return "it has not begun" if shuffles else self._load(saved)
        if missing := self._orders.misfits(shuffles):
            return f"{describe(missing[0])} holds other records than it did"
        present = self._orders.undo()
        obstacle = self._load(saved)
        self._orders.apply(present if obstacle else shuffles)
        return obstacle

    def _save(self) -> dict[str, Any]:
        table = self.survey()
        # What each batch makes anew, such as its PIL image, is no loss if it cannot be saved.
        is_known = len(self._set_first) >= (1 if self._is_loaded else WATCHED)
        names = set.intersection(*self._set_first) if is_known else ()
        made = table.keys() & {("self", name) for name in names}
        scratch = {path for path in made if table[path].kind is Kind.FIXED}
        table = {path: entry for path, entry in table.items() if path[:2] not in scratch}
        if streams := [path for path, entry in table.items() if entry.kind is Kind.STREAM]:
            return {"changes": [], "lost": [describe(streams[0])], "records": []}
        changed = {path for path in self._changed(table) if path[:2] not in scratch}
        recorded, lost = changes.record(table, self.first, changed, LARGEST)
        records = [
            _describe_records(path, table[path], digest, is_saved=path in changed)
            for path, digest in self._contents.items()
            if path not in changed or (path in table and _content(table[path]) == digest)
        ]
        return {"changes": recorded, "lost": list(map(describe, lost)), "records": records}

    def _load(self, saved: Any) -> str | None:
        table, orders = self.survey(), []
        contents = self._contents if self.first else _contents(table)
        for record in saved["records"]:
            path = tuple(record["path"])
            if contents.get(path) != record["content"] or path not in table:
                return f"{describe(path)} holds other records than it did"
            if record.get("order", table[path].digest) != table[path].digest:
                if "value" not in record:
                    return f"{describe(path)} is in another order than it was"
                orders.append({"path": path, "value": record["value"], "in_place": True})
        if missing := changes.misfits(saved["changes"], table):
            return f"{describe(missing[0])} cannot be put back"
        self.put_back(orders + saved["changes"])
        self._is_loaded = True
        return None


def _describe_records(path: Path, entry: Entry, content: int, *, is_saved: bool) -> dict[str, Any]:
    """Enough to notice other data in a resumed run, and to repeat a shuffle that had no seed."""
    record: dict[str, Any] = {"path": path, "content": content}
    if not is_saved:
        record["order"] = entry.digest
        is_shuffled = _is_order(entry) and entry.size <= LARGEST_COPIED and not _is_sorted(entry)
        is_in_record = any(isinstance(key, int) for key in path)
        if is_shuffled or (entry.size <= _SMALL_SEQUENCE and not is_in_record):
            record["value"] = plain.encode(entry.value)
    return record


def _contents(table: Table) -> dict[Path, int]:
    sequences = [path for path, entry in table.items() if entry.is_sequence]
    return {path: _content(table[path]) for path in sequences[:_MOST_LISTED]}


def _content(entry: Entry) -> int:
    """A digest that the order of a sequence does not change."""
    value = entry.value
    if not entry.is_sequence or entry.size > LARGEST:
        return entry.digest
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype != object:
        return plain.digest(np.sort(value))[0]
    return sum(plain.digest(item)[0] for item in value)


def _is_order(entry: Entry) -> bool:
    value = entry.value
    is_data = isinstance(value, np.ndarray) and (value.ndim != 1 or value.dtype.kind == "f")
    return entry.is_sequence and not is_data and len(value) >= _SHORTEST_ORDER


def _is_drawn(entry: Entry) -> bool:
    """Whether it may be an order of records. A batch's images or flips are none."""
    if not _is_order(entry) or isinstance(entry.value[0], np.ndarray):
        return False
    return len(set(map(repr, entry.value[:_SHORTEST_ORDER]))) > 2


def _is_sorted(entry: Entry) -> bool:
    try:
        return all(map(lambda a, b: a <= b, entry.value, entry.value[1:]))
    except (TypeError, ValueError):
        return False


def _is_integer(entry: Entry | None) -> bool:
    return entry is not None and (type(entry.value) is int or isinstance(entry.value, np.integer))
