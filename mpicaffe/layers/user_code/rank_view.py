"""What `caffe.solver_rank()` and `caffe.solver_count()` mean inside a layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_current: ContextVar["RankView | None"] = ContextVar("rank view", default=None)


@dataclass
class RankView:
    # A test scores the same records at any rank count, so its layers see one process.
    hides_ranks: bool
    was_asked: bool = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def ask() -> bool:
    """Note that the running layer, if any, asks about the ranks. Returns whether it may know."""
    view = _current.get()
    if view is None:
        return True
    view.was_asked = True
    return not view.hides_ranks
