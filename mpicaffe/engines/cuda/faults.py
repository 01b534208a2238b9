"""Bad values that the device has met, and that the host hears of when it next waits for it."""

from typing import Any

import numpy as np

from mpicaffe.errors import UserError


class Faults:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._records: dict[tuple[str, str], Any] = {}

    def record(self, before: str, after: str) -> Any:
        """Where a kernel notes (1, the value) for the message that has the value between these."""
        if (before, after) not in self._records:
            self._records[before, after] = self._cupy.zeros(2, np.float64)
        return self._records[before, after]

    def check(self) -> None:
        for (before, after), record in self._records.items():
            found, value = record.get()
            if found:
                record.fill(0)
                raise UserError(f"{before}{value:g}{after}")
