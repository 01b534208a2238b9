"""Refusing NaN and infinity in data."""

from collections.abc import Callable

import numpy as np

from mpicaffe.errors import UserError


def require_finite(rows: np.ndarray, describe: Callable[[int], str]) -> None:
    """`describe` says where a user finds a row."""
    if rows.dtype.kind != "f" or (finite := np.isfinite(rows)).all():
        return
    place = np.unravel_index(finite.argmin(), rows.shape)
    value = "NaN" if np.isnan(rows[place]) else f"an infinity (as {rows.dtype})"
    raise UserError(f"{describe(int(place[0]))} holds {value}")
