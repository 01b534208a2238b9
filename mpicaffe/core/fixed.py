"""Lists and attributes that users' code may read, and whose change would have no effect."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mpicaffe.errors import UserError

T = TypeVar("T")


def _checked(change: Callable[..., Any]) -> Any:
    def method(self: "FixedList[Any]", *arguments: Any, **options: Any) -> Any:
        if self.refusal:
            raise UserError(self.refusal)
        return change(self, *arguments, **options)

    return method


class FixedList(list[T]):
    """Any change raises `refusal`, unless that is empty. Copies are plain lists."""

    def __init__(self, items: Iterable[T], refusal: str) -> None:
        super().__init__(items)
        self.refusal = refusal

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    __setitem__, __delitem__ = _checked(list.__setitem__), _checked(list.__delitem__)
    __iadd__, __imul__ = _checked(list.__iadd__), _checked(list.__imul__)
    append, extend, insert = _checked(list.append), _checked(list.extend), _checked(list.insert)
    pop, remove, clear = _checked(list.pop), _checked(list.remove), _checked(list.clear)
    sort, reverse = _checked(list.sort), _checked(list.reverse)


class SetOnce(Generic[T]):
    """An attribute that keeps its first value. It is read straight from the instance."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T) -> None:
        held = vars(instance)
        if self._name in held and held[self._name] is not value and self.keeps(held[self._name]):
            raise AttributeError(f"{type(instance).__name__}.{self._name} cannot be replaced")
        held[self._name] = value

    def keeps(self, value: object) -> bool:
        return True

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> T: ...
