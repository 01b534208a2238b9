"""The `test` command's view of a test."""

from collections.abc import Callable
from types import SimpleNamespace as Score

from mpicaffe.net import Net
from mpicaffe.solvers.evaluators import create_evaluator
from mpicaffe.solvers.sync import Sync
from mpicaffe.solvers.testing import run_test

__all__ = ["Score", "score_round"]


def score_round(net: Net, sync: Sync, on_batch: Callable[[int, Score], None]) -> Score:
    result = run_test(
        create_evaluator(net),
        sync,
        lambda batch, outputs: on_batch(
            batch, Score(outputs={name: values.ravel() for name, values in outputs.items()})
        ),
    )
    return Score(mean_loss=result.loss, lines=lambda _: (*result.details, *result.lines()))
