"""Raw crops to a channels-last batch, in one pass."""

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.layout import Layout, flat


class Transform(operations.Transform):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    def apply(self, crops: ndarray, placement: ndarray, mean: ndarray, y: ndarray) -> None:
        parts = parts_for(self.engine, y.size)
        _transform(parts, crops, placement, mean, self.scales, flat(y))


@kernel
def _transform(
    part: int,
    parts: int,
    crops: ndarray,
    placement: ndarray,
    mean: ndarray,
    scales: ndarray,
    y: ndarray,
) -> None:
    images, channels, height, width = crops.shape
    spread = 0 if mean.shape[1] == mean.shape[2] == 1 else 1
    first, stop = share(images, part, parts)
    for n in range(first, stop):
        top, left, mirror = placement[n, 0], placement[n, 1], placement[n, 2]
        step = -channels if mirror else channels
        for row in range(height):
            start = ((n * height + row) * width + (width - 1 if mirror else 0)) * channels
            for c in range(channels):
                source, means = crops[n, c, row], mean[c, (top + row) * spread, left * spread :]
                scale = scales[c]
                for column in range(width):
                    value = y.dtype.type(source[column]) - means[column * spread]
                    y[start + c + column * step] = value * scale
