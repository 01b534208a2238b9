"""Things that are looked up by a name in a user's file: layers, fillers, solvers, commands."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from mpicaffe.core.forks import FORKS
from mpicaffe.errors import UserError, suggestion

T = TypeVar("T")
Entry = TypeVar("Entry")


class Registry(Generic[T]):
    """It also has what the forks offer under its `kind`, unless the name is registered."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, Any] = {}
        self._replaceable: dict[str, Any] = {}

    def register(self, name: str, *, is_replaceable: bool = False) -> Callable[[Entry], Entry]:
        """A decorator that registers a class or function under `name`.

        A built-in one `is_replaceable` if plugins were free to take its name in an earlier release.
        """

        def add(entry: Entry) -> Entry:
            if self._entries.get(name) is not self._replaceable.get(name):
                raise UserError(f'{self._kind} "{name}" is already registered')
            self._entries[name] = entry
            if is_replaceable:
                self._replaceable[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> T:
        if name in self._entries:
            return self._entries[name]
        for fork in FORKS.values():
            if code := fork.offers.get(self._kind, {}).get(name):
                return fork.load(code)
        raise UserError(
            f'unknown {self._kind} "{name}"{suggestion(name, self)}; known: {", ".join(self)}'
        )

    def __contains__(self, name: object) -> bool:
        offers = (fork.offers.get(self._kind, ()) for fork in FORKS.values())
        return name in self._entries or any(name in offered for offered in offers)

    def __iter__(self) -> Iterator[str]:
        offered = (name for fork in FORKS.values() for name in fork.offers.get(self._kind, ()))
        return iter(sorted({*self._entries, *offered}))
