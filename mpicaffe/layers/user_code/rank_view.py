"""What `caffe.solver_rank()` and `caffe.solver_count()` mean inside a layer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

# Of the threads that layers have started.
_views: "WeakKeyDictionary[threading.Thread, RankView]" = WeakKeyDictionary()
# While a layer runs: its view, and the threads that were there before.
_running: list[tuple["RankView", list[threading.Thread]]] = []


@dataclass(eq=False)
class RankView:
    # A test scores the same records at any rank count, so its layers see one process.
    hides_ranks: bool
    was_asked: bool = False
    was_asked_for_count: bool = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        own = threading.current_thread()
        running = self, [thread for thread in threading.enumerate() if thread is not own]
        _running.append(running)
        try:
            yield
        finally:
            for thread in set(threading.enumerate()) - {own, *running[1]}:
                _views.setdefault(thread, self)
            _running.remove(running)


def ask(*, for_count: bool = False) -> bool:
    """Note that a layer, if it is one, asks about the ranks. Returns whether it may know."""
    thread = threading.current_thread()
    running = (view for view, others in _running[::-1] if thread not in others)
    view = next(running, None) or _views.get(thread)
    if view is None:
        return True
    view.was_asked = True
    view.was_asked_for_count |= for_count
    return not view.hides_ranks
