"""Unique names, for the layers and values of a converted model."""

from collections.abc import Iterable


class Namer:
    """Gives no name twice, and none that is `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(reserved, 1)

    def take(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._uses[name] = 1
        return name
