"""The rate policy "multifixed": a given rate for each stage of training."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.optim.schedule import RatePolicy


class MultiFixed(RatePolicy):
    fields = ("stageiter", "stagelr")

    def __init__(self, param: Any) -> None:
        ends, rates = list(param.stageiter), list(param.stagelr)
        require(
            0 < len(ends) == len(rates),
            '"multifixed" needs a stageiter and a stagelr for each stage, '
            f"not {len(ends)} and {len(rates)}",
        )
        require(ends == sorted(ends), "each stageiter must be later than the one before")
        require(all(rate >= 0 for rate in rates), "a stagelr must not be negative")
        self._stages = list(zip(ends, rates, strict=True))

    def rate(self, iteration: int) -> float:
        return next((rate for end, rate in self._stages if iteration <= end), self._stages[-1][1])
