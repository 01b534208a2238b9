"""The global random generators of Python and of NumPy, which users' layers draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np

from mpicaffe.formats import plain

States = dict[str, Any]

_is_reserved = False
# The data layers whose threads may be drawing at any time. Setting a generator would take effect at
# another of their draws in each run and on each rank.
threaded: WeakSet[object] = WeakSet()


def reserve() -> None:
    """Say that a script or a data layer of this process draws from them. Until then `seeded` does
    not put them back, which would cost a small net a tenth of its speed.
    """
    global _is_reserved
    _is_reserved = True


def get_states() -> States:
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}


def set_states(states: States) -> None:
    """A generator that `states` leaves out is left alone."""
    if "python" in states:
        random.setstate(states["python"])
    if "numpy" in states:
        np.random.set_state(states["numpy"])


def digests() -> dict[str, int]:
    return {name: plain.digest(state)[0] for name, state in get_states().items()}


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """What the body draws depends on `key` alone, and does not move the generators on."""
    states = get_states() if _is_reserved else {}
    random.seed(key)
    np.random.seed(divmod(key, 1 << 32))
    try:
        yield
    finally:
        set_states(states)
