"""Saving a data layer's shuffled list as indices, since its items may be the whole data set."""

from typing import Any

import numpy as np

from mpicaffe.formats import plain
from mpicaffe.layers.user_code.attributes import Kind, Path, Table, follow

LARGEST_COPIED = 8 << 20  # bytes; a snapshot holds the items of a plain list that is no larger


class Orders:
    """The first order of each list that is too large to copy, or holds other than plain data."""

    def __init__(self, first: Table) -> None:
        self._first = first
        self._items = {
            path: list(entry.value)
            for path, entry in first.items()
            if type(entry.value) is list
            and (entry.kind is Kind.HOLDER or entry.size > LARGEST_COPIED)
            and not any(isinstance(key, int) for key in path)  # those move with their list
        }

    def undo(self) -> list[dict[str, Any]]:
        """Put the lists into their first order, and return what `apply` takes to redo that."""
        orders, lists = [], []
        for path, items in self._items.items():
            now, places = self._find(path), {id(item): index for index, item in enumerate(items)}
            if now and places.keys() == set(map(id, now)):
                order = [places[id(item)] for item in now]
                if order != [places[id(item)] for item in items]:
                    encoded = plain.encode(np.array(order, np.int32))
                    orders.append({"path": path, "count": len(items), "order": encoded})
                    lists.append((now, items))
        for now, items in lists:  # not before, because two paths may lead to one list
            now[:] = items
        return orders

    def misfits(self, orders: list[dict[str, Any]]) -> list[Path]:
        counts = {tuple(order["path"]): order["count"] for order in orders}
        return [
            path
            for path, count in counts.items()
            if len(self._items.get(path, ())) != count or self._find(path) is None
        ]

    def apply(self, orders: list[dict[str, Any]]) -> None:
        for order in orders:
            path = tuple(order["path"])
            if (now := self._find(path)) is not None:
                now[:] = [self._items[path][index] for index in plain.decode(order["order"])]

    def _find(self, path: Path) -> list[Any] | None:
        found = follow(self._first[path[:1]].value, path[1:])
        return found if type(found) is list else None
