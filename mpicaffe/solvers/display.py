"""The solver's progress lines. Caffe's log tools depend on their wording."""

import time
from collections import deque

from mpicaffe.log import log
from mpicaffe.solvers.evaluators import Evaluation


class Display:
    def __init__(self, average_loss: int, iteration: int) -> None:
        self._losses: deque[float] = deque(maxlen=average_loss)
        self._shown_at = iteration, time.perf_counter()

    def record(self, loss: float) -> None:
        self._losses.append(loss)

    @property
    def smoothed_loss(self) -> float:
        return sum(self._losses) / len(self._losses)

    def show(self, iteration: int, interval: int, evaluation: Evaluation, rate: float) -> None:
        now = time.perf_counter()
        done, seconds = iteration - self._shown_at[0], now - self._shown_at[1]
        self._shown_at = iteration, now
        log.info(
            "Iteration %d (%g iter/s, %gs/%d iters), loss = %g",
            *(iteration, done / seconds, seconds, interval, self.smoothed_loss),
        )
        for index, line in enumerate(evaluation.lines()):
            log.info("    Train net output #%d: %s", index, line)
        log.info("Iteration %d, lr = %g", iteration, rate)
