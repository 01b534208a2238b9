"""Following a solver's progress."""

from mpicaffe.parallel.signals import Action
from mpicaffe.solvers.evaluators import Evaluation


class Observer:
    """Add one to `Solver.observers`. Each rank calls its own, on the main thread."""

    # True holds all updates back until `on_gradients_ready` has seen the whole gradient.
    needs_gradients = False

    def on_solve(self) -> None:
        """Before the first iteration of `solve`, and after any resume."""

    def on_start(self) -> None:
        """Before each iteration's forward pass."""

    def on_gradients_ready(self) -> None:
        """When the gradients hold their sum over the ranks, if `needs_gradients`."""

    def on_display(self, evaluation: Evaluation, smoothed_loss: float, rate: float) -> None:
        """After the log's lines for this iteration."""

    def on_test(self, net_index: int, evaluation: Evaluation) -> None: ...

    def on_end(self) -> None:
        """After each iteration, with `Solver.iter` counting it."""

    def on_request(self, request: Action) -> None:
        """On all ranks together, when they have agreed on what a signal or the clock asks."""

    def on_solved(self) -> None:
        """When `solve` ends, however it does."""
