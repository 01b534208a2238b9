"""What a user's layer keeps between batches: as it declares, or else as watching it shows."""

import inspect
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from mpicaffe.errors import UserError, require
from mpicaffe.formats import plain
from mpicaffe.layers.base import Layer
from mpicaffe.layers.needs import LayerState, Needs
from mpicaffe.layers.user_code import attributes, changes, generators
from mpicaffe.layers.user_code.attributes import Kind, Path, Table, describe
from mpicaffe.layers.user_code.changes import LARGEST

_SMALL = 1 << 16  # such values are kept without proof that they matter
_MOST_UNDONE = 4096  # values; further ones are the records of a data set
ADVICE = "define state_dict and load_state_dict to say what it keeps"


def needs_of(instance: object, *, has_bottoms: bool) -> Needs:
    if not has_bottoms:
        return Needs.DEALING
    # One that uses MPI would wait for ever for ranks that wait for their turn.
    return Needs.OTHER_RANKS if "mpi4py" in _module_text(instance) else Needs.EARLIER_BATCHES


def _module_text(instance: object) -> str:
    with suppress(OSError, TypeError, KeyError):
        return inspect.getsource(sys.modules[type(instance).__module__])
    return ""


class UserState(LayerState):
    is_opaque = True

    def __init__(self, layer: Layer, instance: Any, hidden: Collection[str]) -> None:
        """`instance` runs the user's code for `layer`, and `hidden` are our attributes in it."""
        self._layer, self._instance, self._hidden = layer, instance, hidden
        self._key = 0
        self._names_random = "random" in _module_text(instance)

    def running(self, part: str) -> AbstractContextManager[object]:
        """As for Dropout, random numbers follow from the batch's place in the job. Otherwise they
        would depend on all that other layers have drawn for the other ranks' batches.
        """
        if generators.threaded and not self._names_random:
            return nullcontext()
        if part == "forward":
            cursor = self._layer.batch_cursor
            self._key = self._layer.random_key(cursor.rounds, cursor.slot)
        return generators.seeded(self._key ^ (part == "backward"))

    def survey(self, outside: Collection[Path] | None = None) -> Table:
        return attributes.survey(self._instance, self._hidden, outside)


class DeclaredState(UserState):
    """Of a layer that has `state_dict` and `load_state_dict`."""

    def __init__(self, layer: Layer, instance: Any, hidden: Collection[str]) -> None:
        super().__init__(layer, instance, hidden)
        require(
            hasattr(instance, "state_dict") and hasattr(instance, "load_state_dict"),
            "needs both state_dict and load_state_dict, or neither",
        )
        self._before: Any = None

    def start(self) -> None:
        self.is_needed = bool(self._instance.state_dict())

    def watching(self) -> AbstractContextManager[object]:
        self._before = self._before or self.save()
        return nullcontext()

    def review(self, part: str) -> None:
        before, self._before = self._before, None
        self.is_needed |= bool(self._instance.state_dict())
        self.changes_in_backward |= part == "backward" and self.save() != before

    def save(self) -> Any:
        try:
            return {"declared": plain.encode(self._instance.state_dict())}
        except plain.NotPlain as error:
            raise UserError(
                f'the state_dict of the layer "{self._layer.param.name}" holds a {error}; it may '
                "hold numbers, strings, lists, dicts, sets, arrays and random generators"
            ) from None

    def load(self, saved: Any) -> str | None:
        if "declared" not in saved:
            return "it had no state_dict when the snapshot was written"
        self._instance.load_state_dict(plain.decode(saved["declared"]))
        return None


@dataclass
class _Watch:
    before: Table = field(default_factory=dict)  # the values before the unreviewed passes
    just_read: set[str] = field(default_factory=set)  # attributes, by those passes
    just_written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)  # attributes that a pass reads before it sets them
    scratch: set[str] = field(default_factory=set)  # those that forward sets first
    iterators: set[Path] = field(default_factory=set)  # those that a pass reads
    outside: set[Path] = field(default_factory=set)  # changed class and module variables


class ObservedState(UserState):
    """All plain data that has changed since the first pass began. What a script or `setup` has
    put there before, they put there again in a resumed run.
    """

    def __init__(self, layer: Layer, instance: Any, hidden: Collection[str]) -> None:
        super().__init__(layer, instance, hidden)
        self.first: Table = {}
        self._undo: list[changes.Change] = []
        self._moved: set[Path] = set()  # saved even when they are back at their first value
        self._watch = _Watch()

    @property
    def may_change_in_backward(self) -> bool:
        kind = type(self._instance)
        methods = {name for name, _ in inspect.getmembers(kind, inspect.isfunction)}
        own = {str(path[1]) for path in self.survey() if len(path) == 2}
        names = self._names_in("backward")
        return names is None or not (own | methods - set(dir(Layer))).isdisjoint(names)

    def start(self) -> None:
        if self.first:
            return
        self.first = table = self.survey()
        small = sorted((path for path in table if table[path].kind is Kind.PLAIN), key=len)
        self._undo, _ = changes.record(table, table, set(small[:_MOST_UNDONE]), _SMALL)
        # A layer that writes an open file, or has no top, is there to put batches somewhere.
        writes = any(hasattr(type(entry.value), "writelines") for entry in table.values())
        self.is_needed |= self._layer.batch_cursor.is_test and (writes or not self._layer.param.top)

    def watching(self) -> AbstractContextManager[object]:
        watch = self._watch
        watch.before = watch.before or self.survey()
        return attributes.noting_uses(self._instance, watch.just_read, watch.just_written)

    def review(self, part: str) -> None:
        watch = self._watch
        if not watch.before:
            return
        table, read = self.survey(), watch.just_read
        changed = changes.differing(table, watch.before)
        if part == "forward":
            watch.scratch = watch.just_written - read
        watch.before, watch.just_read, watch.just_written = {}, set(), set()
        # Streams move on unseen. A pool or a queue matters in a test, whose results it may collect.
        named = read | set(self._names_in(part) or ())
        moved = {path for path, entry in table.items() if entry.is_iterator and path[1] in named}
        watch.iterators |= moved
        changed |= moved
        if self._layer.batch_cursor.is_test:
            changed |= {path for path, entry in table.items() if entry.kind is Kind.STREAM}
        watch.read |= read - watch.scratch
        watch.outside |= {path for path in changed if path[0] != "self"}
        if any(map(self._is_carried, changed)):
            self.is_needed = True
            self.changes_in_backward |= part == "backward"

    def hand_over(self) -> Any:
        table = self.survey(self._watch.outside)
        own = (path for path in self._changed(table) if path[0] == "self")
        self._moved |= {*own, *self._watch.outside, *self._watch.iterators}
        handed, lost = changes.record(table, self.first, self._moved, LARGEST)
        self._require_none(lost)
        return handed, self._watch.read, self._watch.outside

    def take_over(self, handed: Any) -> None:
        recorded, read, outside = handed
        self._watch.read |= read
        self._watch.outside |= outside
        table = self.survey(self._watch.outside)
        self._require_none(changes.misfits(recorded, table))
        changes.apply(recorded, table)
        self._moved |= changes.paths_of(recorded)

    def save(self) -> Any:
        table = self.survey()
        changed = self._changed(table) | self._watch.iterators
        limit = LARGEST if self.is_needed else _SMALL
        recorded, lost = changes.record(table, self.first, changed, limit)
        needed = [describe(path) for path in lost if self._is_carried(path)]
        return {"changes": recorded, "lost": needed, "is_needed": self.is_needed}

    def load(self, saved: Any) -> str | None:
        if "changes" not in saved:
            return "it had a state_dict when the snapshot was written"
        missing = self.put_back(saved["changes"])
        if lost := saved["lost"] + [describe(path) for path in missing if saved["is_needed"]]:
            return f"{lost[0]} cannot be saved"
        return None

    def put_back(self, recorded: list[changes.Change]) -> list[Path]:
        """Returns the paths that do not fit. What has changed since the start is undone first."""
        table, paths = self.survey(), changes.paths_of(recorded)
        if self.first and (later := changes.differing(table, self.first) - paths):
            added = [{"path": path} for path in later - self.first.keys()]
            undone = [
                change | {"in_place": path in table and table[path].value is self.first[path].value}
                for change in self._undo
                if (path := change["path"]) in later
            ]
            changes.apply(undone + added, table)
            table = self.survey()
        missing = changes.misfits(recorded, table)
        changes.apply(recorded, table)
        self._moved |= paths
        return missing

    def _names_in(self, method: str) -> tuple[str, ...] | None:
        """The attributes and globals that its code mentions, if it is Python."""
        code = getattr(inspect.unwrap(getattr(type(self._instance), method)), "__code__", None)
        return code.co_names if code else None

    def _changed(self, table: Table) -> set[Path]:
        return changes.differing(table, self.first) | (self._moved & table.keys())

    def _is_carried(self, path: Path) -> bool:
        return path[0] != "self" or path[1] in self._watch.read

    def _require_none(self, lost: list[Path]) -> None:
        for path in filter(self._is_carried, lost):
            raise UserError(
                f"it carries {describe(path)} from batch to batch, which is no plain data and so "
                f"cannot go from rank to rank; {ADVICE}, or train in one process"
            )
