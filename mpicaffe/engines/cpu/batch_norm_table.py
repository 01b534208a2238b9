"""BatchNorm's arithmetic on one value for each channel. These kernels run as a single part.

They are compiled because a pass over a blob leaves NumPy's code out of cache, which makes small
array operations slow, and no second thread can help with those.

The table has wide rows, as in channel_sums.py: y = (x - MEAN) * SLOPE + SHIFT, and the input's
gradient is dy * SLOPE + (x - MEAN) * TILT + OFFSET.
"""

import math

from numpy import ndarray

from mpicaffe.engines.cpu.channel_sums import total
from mpicaffe.engines.cpu.jit import kernel, subroutine

ROWS = 7
MEAN, SLOPE, SHIFT, GAIN, _INVERSE, TILT, OFFSET = range(ROWS)
_PIVOT_PIXELS = 32


@subroutine
def _widen(table: ndarray, first: int, stop: int, channels: int) -> None:
    for row in range(first, stop):
        for start in range(channels, table.shape[1], channels):
            for c in range(channels):
                table[row, start + c] = table[row, c]


@kernel
def estimate_mean(part: int, parts: int, x: ndarray, channels: int, table: ndarray) -> None:
    """A rough mean of a few pixels. Sums taken around it lose nothing to cancellation."""
    starts = range(0, len(x), (len(x) // channels // _PIVOT_PIXELS | 1) * channels)
    mean = table[MEAN]
    for c in range(channels):
        mean[c] = 0
    for start in starts:
        pixel = x[start:]
        for c in range(channels):
            mean[c] += pixel[c]
    for c in range(channels):
        mean[c] /= len(starts)
    _widen(table, MEAN, MEAN + 1, channels)


@kernel
def prepare_forward(
    part: int,
    parts: int,
    moments: ndarray,
    samples: int,
    mean: ndarray,
    variance: ndarray,
    gain: ndarray,
    shift: ndarray,
    eps: float,
    table: ndarray,
) -> None:
    """With `samples`, it first sets mean and variance from the moments around the estimate."""
    for c in range(len(mean)):
        if samples:
            offset = total(moments, 0, c) / samples
            spread = total(moments, 1, c) / samples - offset * offset
            mean[c], variance[c] = table[MEAN, c] + offset, 0.0 if spread < 0 else spread
        inverse = 1 / math.sqrt(variance[c] + eps)
        table[MEAN, c], table[SLOPE, c], table[SHIFT, c] = mean[c], gain[c] * inverse, shift[c]
        table[GAIN, c], table[_INVERSE, c] = gain[c], inverse
    _widen(table, MEAN, _INVERSE, len(mean))


@kernel
def prepare_backward(
    part: int, parts: int, sums: ndarray, samples: int, table: ndarray, gradients: ndarray
) -> None:
    """Also gives the gradients of gain and shift. No `samples` means fixed statistics."""
    channels = gradients.shape[1]
    for c in range(channels):
        inverse = table[_INVERSE, c]
        dgain, dshift = total(sums, 1, c) * inverse, total(sums, 0, c)
        gradients[0, c], gradients[1, c] = dgain, dshift
        table[TILT, c] = table[OFFSET, c] = 0
        if samples:
            share = -table[SLOPE, c] / samples
            table[TILT, c], table[OFFSET, c] = share * dgain * inverse, share * dshift
    _widen(table, TILT, ROWS, channels)


@kernel
def track(
    part: int,
    parts: int,
    mean: ndarray,
    variance: ndarray,
    means: ndarray,
    variances: ndarray,
    weight: ndarray,
    kept: float,
    correction: float,
) -> None:
    for c in range(len(mean)):
        means[c] = kept * means[c] + mean[c]
        variances[c] = kept * variances[c] + correction * variance[c]
    weight[0] = kept * weight[0] + 1
