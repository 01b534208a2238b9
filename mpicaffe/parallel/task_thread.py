"""A thread that does its owner's tasks in order, and ends when its owner drops it."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

Task = Callable[[], None]


class TaskThread:
    def __init__(self, name: str) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        arguments = self._tasks, self._outcomes
        thread = threading.Thread(target=_work, args=arguments, name=name, daemon=True)
        # At exit it may be waiting for a rank that has failed.
        weakref.finalize(self, _stop, self._tasks, thread).atexit = False
        thread.start()

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def drain(self) -> None:
        """Wait for all tasks so far, or raise the error of the first that failed."""
        outcomes = self._outcomes
        self._tasks.put(lambda: outcomes.put(None))
        if failure := outcomes.get():
            raise failure


def _work(tasks: "SimpleQueue[Task | None]", outcomes: "SimpleQueue[BaseException | None]") -> None:
    try:
        with np.errstate(all="ignore"):
            while task := tasks.get():
                task()
                del task  # it would keep the owner alive while this thread waits
    except BaseException as error:
        outcomes.put(error)


def _stop(tasks: "SimpleQueue[Task | None]", thread: threading.Thread) -> None:
    tasks.put(None)
    if thread is not threading.current_thread():
        # The cycle collector may call this under a lock that the thread needs in order to end.
        thread.join(timeout=5)
