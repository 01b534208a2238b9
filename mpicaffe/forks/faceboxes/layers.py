"""FaceBoxes' PriorBox, which packs small priors more densely than the cells."""

from typing import Any

from mpicaffe.forks.ssd import prior_box, signs
from mpicaffe.forks.ssd.prior_box import Prior

# By min_size: the shifts of its copies in pixels, both across and down.
_SHIFTS: dict[float, tuple[int, ...]] = {32: (-16, -8, 0, 8), 64: (-16, 0)}


class PriorBox(prior_box.PriorBox):
    @staticmethod
    def squares(size: float) -> list[Prior]:
        """They reach from the centre of their first pixel to that of their last."""
        shifts = _SHIFTS.get(size, (0,))
        return [Prior(size - 1, size - 1, right, down) for down in shifts for right in shifts]


def recognises(net: Any) -> bool:
    return signs.predicts_for(net, PriorBox)
