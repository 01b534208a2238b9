"""Knowing whether a user still holds an array."""

import weakref
from collections.abc import Callable

import numpy as np


class Loan:
    """Of one C-order array."""

    def __init__(self) -> None:
        self._lent: Callable[[], np.ndarray | None] = lambda: None

    @property
    def is_held(self) -> bool:
        """Whether the user still has the array, or any view of it."""
        return self._lent() is not None

    def lend(self, array: np.ndarray) -> np.ndarray:
        lent = self._lent()
        if lent is None:
            # NumPy's views skip the arrays between them and the memory, but not a memoryview.
            lent = np.asarray(array.reshape(-1).data)
            self._lent = weakref.ref(lent)
        return lent.reshape(array.shape)
