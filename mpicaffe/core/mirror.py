"""The NumPy array that a user gets for values that live on a device."""

import weakref
from collections.abc import Callable

import numpy as np

from mpicaffe.engines.layout import Shape


class Mirror:
    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.array = np.empty(shape, dtype)
        self.leads = False  # whether it holds the values, maybe with changes that the device lacks
        self._loan: Callable[[], np.ndarray | None] = lambda: None

    @property
    def is_held(self) -> bool:
        """Whether the user still has the array, or any view of it."""
        return self._loan() is not None

    def lend(self) -> np.ndarray:
        loan = self._loan()
        if loan is None:
            # NumPy's views skip the arrays between them and the memory, but not a memoryview.
            loan = np.asarray(self.array.reshape(-1).data)
            self._loan = weakref.ref(loan)
        return loan.reshape(self.array.shape)
