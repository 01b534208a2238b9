"""The values of a user's layer that differ from those it began with, and putting them back."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mpicaffe.formats import plain
from mpicaffe.layers.user_code.attributes import Kind, Path, Table, assign, overwrite

# Its "path", and then a "value" with "in_place", or the digest of the "holder" that must be there,
# or nothing more if the attribute is gone.
Change = dict[str, Any]

LARGEST = 256 << 20  # bytes that a snapshot takes of one layer


def differing(table: Table, before: Table) -> set[Path]:
    changed = {path for path, entry in table.items() if entry.differs(before.get(path))}
    return changed | (before.keys() - table.keys())


def record(
    table: Table, before: Table, paths: Collection[Path], limit: int
) -> tuple[list[Change], list[Path]]:
    """The changes that give `paths` their values in `table`, and the paths that none can, being
    no plain data, larger than `limit` bytes, or beyond `LARGEST` in all.
    """
    changes: list[Change] = []
    lost: list[Path] = []
    whole: set[Path] = set()
    room = LARGEST
    for path, entry in table.items():
        if path[:-1] in whole:
            whole.add(path)
        if path not in paths or path in whole or len(path) == 1:
            continue
        value, size = entry.value, entry.size
        in_place = path in before and before[path].value is value
        if in_place and isinstance(value, dict) and entry.kind is not Kind.PLAIN:
            value = dict(value)  # one of any class can be filled again
        try:
            if entry.kind is not Kind.PLAIN:
                size = plain.digest(value)[1]
        except (plain.NotPlain, RecursionError):
            if entry.kind is Kind.HOLDER:
                changes.append({"path": path, "holder": entry.digest})
            else:
                lost.append(path)
            continue
        if size > min(limit, room):
            lost.append(path)
            continue
        room -= size
        whole.add(path)
        changes.append({"path": path, "value": plain.encode(value), "in_place": in_place})
    gone = (path for path in paths if path not in table and path[:-1] not in whole)
    return changes + [{"path": path} for path in sorted(gone, key=repr)], lost


def paths_of(changes: Iterable[Change]) -> set[Path]:
    return {tuple(change["path"]) for change in changes}


def misfits(changes: Sequence[Change], table: Table) -> list[Path]:
    """The paths at which the layer lacks the objects that the changes belong in."""
    return [tuple(change["path"]) for change in changes if not _fits(change, table)]


def apply(changes: Sequence[Change], table: Table) -> None:
    """Make the changes that fit. They reach only what `table` lists, and so replace no code."""
    for change in changes:
        path = tuple(change["path"])
        if "holder" in change or path[:-1] not in table or not _fits(change, table):
            continue
        holder = table[path[:-1]].value
        if "value" not in change:
            with suppress(KeyError, TypeError, AttributeError):
                del vars(holder)[path[-1]]
            continue
        value = plain.decode(change["value"])
        if not (change["in_place"] and path in table and overwrite(table[path].value, value)):
            assign(holder, path[-1], value)


def _fits(change: Change, table: Table) -> bool:
    path = tuple(change["path"])
    own, holder = table.get(path), table.get(path[:-1])
    if "holder" in change:
        return own is not None and (own.kind, own.digest) == (Kind.HOLDER, change["holder"])
    if "value" not in change:
        return True
    if holder is None or holder.kind is not Kind.HOLDER:
        return False
    if isinstance(holder.value, tuple):
        return own is not None and change["in_place"]
    if own is None and not isinstance(holder.value, dict):
        # A new attribute, unless the table has left out code or one of ours by that name.
        name = path[-1]
        is_free = isinstance(name, str) and not name.startswith("__")
        return is_free and name not in getattr(holder.value, "__dict__", (name,))
    return True
