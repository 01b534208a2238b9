"""Things that are looked up by a name in a user's file: layers, fillers, solvers, commands."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from mpicaffe.errors import UserError, suggestion

T = TypeVar("T")
Entry = TypeVar("Entry")


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Entry], Entry]:
        """A decorator that registers a class or function under `name`."""

        def add(entry: Entry) -> Entry:
            if name in self._entries:
                raise UserError(f'{self._kind} "{name}" is already registered')
            self._entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise UserError(
                f'unknown {self._kind} "{name}"{suggestion(name, self)}; known: {", ".join(self)}'
            )
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))
