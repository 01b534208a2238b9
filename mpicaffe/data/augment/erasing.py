"""erasing_param: a random rectangle of each crop is painted over."""

import numpy as np

from mpicaffe.data.augment.options import ATTEMPTS, area_and_aspect, check_ranges
from mpicaffe.data.batch import BatchRequest
from mpicaffe.errors import require
from mpicaffe.formats import schema


class Erasing:
    def __init__(self, options: schema.ErasingParameter, mean: np.ndarray) -> None:
        """`mean` ends in channels x rows x columns. Its average colour is the paint."""
        require(0 <= options.prob <= 1, "prob in erasing_param must lie between 0 and 1")
        check_ranges(options, "erasing_param")
        self._options = options
        self._paint = mean.mean(axis=(-2, -1), keepdims=True)
        self._paint_bytes = self._paint.round().clip(0, 255).astype(np.uint8)

    def __call__(self, crops: np.ndarray, request: BatchRequest) -> None:
        """Change images, or clips of frames, of channels x rows x columns in place."""
        paint = self._paint_bytes if crops.dtype == np.uint8 else self._paint
        for item, top, left, bottom, right in self._rectangles(request, *crops.shape[-2:]).tolist():
            crops[item, ..., top:bottom, left:right] = paint

    def _rectangles(self, request: BatchRequest, height: int, width: int) -> np.ndarray:
        """All attempts are drawn at once: for small images, a loop would be most of the work."""
        draws = request.uniforms("erasing", 3 + 2 * ATTEMPTS)
        items = np.flatnonzero(draws[:, 0] < self._options.prob)
        draws = draws[items]
        share, aspect = area_and_aspect(self._options, draws[:, 3::2], draws[:, 4::2])
        area = share * (height * width)
        sides = np.rint(np.sqrt([area * aspect, area / aspect]))
        fits = (sides[0] < height) & (sides[1] < width)
        sizes = (sides * fits)[:, np.arange(len(items)), fits.argmax(axis=1)].T  # 0 if none fits
        corners = np.floor(draws[:, 1:3] * ((height + 1, width + 1) - sizes))
        return np.column_stack([items, corners, corners + sizes]).astype(np.int64)
