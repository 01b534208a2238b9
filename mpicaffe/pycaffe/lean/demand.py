"""Which inner blobs a script looks at."""

import numpy as np

from mpicaffe.core.loan import Loan
from mpicaffe.core.storage import Storage

# Passes for which a blob is kept after a read. Replays then add less than 2% to the time.
PATIENCE = 64


class Demand:
    def __init__(self) -> None:
        self.passes = 0  # whole forward passes so far
        self._until: dict[Storage, int] = {}
        self._everything_until = 0
        self._loans: dict[Storage, tuple[tuple[int, int], Loan]] = {}  # with address and size

    @property
    def is_for_everything(self) -> bool:
        return self.passes < self._everything_until

    def note(self, storage: Storage) -> None:
        # Scripts print the shapes of all blobs' data before they begin.
        self._until[storage] = self.passes + PATIENCE * bool(self.passes)

    def note_everything(self) -> None:
        self._everything_until = self.passes + PATIENCE

    def lend(self, storage: Storage, array: np.ndarray) -> np.ndarray:
        """The storage is wanted for as long as the script holds the result, or a view of it."""
        key = array.ctypes.data, array.size
        if self._loans.get(storage, (None,))[0] != key:  # a reshape ends the older arrays' life
            self._loans[storage] = key, Loan()
        return self._loans[storage][1].lend(array)

    def wanted(self) -> set[Storage]:
        for storage, until in list(self._until.items()):
            is_held = storage in self._loans and self._loans[storage][1].is_held
            if until <= self.passes and not is_held:
                del self._until[storage]
        return set(self._until)
