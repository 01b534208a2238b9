"""MultiBoxLoss's two losses on class scores. The scores stay on the engine, one row a prior."""

from typing import Any

import numpy as np

from mpicaffe.engines.operations.softmax import softmax

_FLOOR = float(np.finfo(np.float32).tiny)  # the least probability whose logarithm is taken


class Softmax:
    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def against(self, scores: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Each row's loss, given the score of its true class in a column. An overflow is past
        the floor anyway, so no row's maximum is needed.
        """
        xp, powers = self.xp, scores - own
        xp.exp(powers, out=powers)
        return xp.log(xp.minimum(self._row_sums(powers), 1 / _FLOOR))

    def loss_and_slopes(
        self, scores: np.ndarray, targets: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The summed loss, and its gradient. `targets` index the true classes."""
        slopes = softmax(self.xp, scores[:, :, None])[:, :, 0]
        loss = -self.xp.log(self.xp.maximum(slopes[targets], _FLOOR)).sum()
        slopes[targets] -= 1
        return loss, slopes

    def _row_sums(self, rows: np.ndarray) -> np.ndarray:
        """On short rows, NumPy's einsum is several times as fast as its sum."""
        return np.einsum("pc->p", rows) if self.xp is np else rows.sum(axis=1)


class Logistic(Softmax):
    """Each class is a question of its own, so a row may have any number of true ones."""

    def against(self, scores: np.ndarray, own: np.ndarray) -> np.ndarray:
        return self._row_sums(self._softplus(scores)) - own[:, 0]

    def loss_and_slopes(
        self, scores: np.ndarray, targets: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        terms, slopes = self._softplus(scores), 1 / (1 + self.xp.exp(-scores))
        terms[targets] -= scores[targets]
        slopes[targets] -= 1
        return terms.sum(), slopes

    def _softplus(self, scores: np.ndarray) -> np.ndarray:
        xp = self.xp
        return xp.maximum(scores, 0) + xp.log1p(xp.exp(-xp.abs(scores)))
