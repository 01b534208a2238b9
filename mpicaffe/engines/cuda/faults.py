"""Bad values that the device has met, and that the host hears of when it next waits for it."""

from typing import Any

import numpy as np

from mpicaffe.engines.base import ErrorTemplate
from mpicaffe.errors import UserError


class Faults:
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._records: dict[ErrorTemplate, Any] = {}

    def record(self, template: ErrorTemplate) -> Any:
        """Where a kernel notes (1, the value)."""
        if template not in self._records:
            self._records[template] = self._cupy.zeros(2, np.float64)
        return self._records[template]

    def check(self) -> None:
        for (before, after, place), record in self._records.items():
            found, value = record.get()
            if found:
                record.fill(0)
                raise UserError(f"{place}: {before}{value:g}{after}")
