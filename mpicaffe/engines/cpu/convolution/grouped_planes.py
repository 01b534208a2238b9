"""An image as flat planes, in which each tap of a filter is a constant offset.

A plane lists pixels row after row, with padding between the rows. The output is one plane, and the
input one for each phase of the stride. All have the same pitch, so output position q reads
position q + offset of the tap's phase, whatever the stride, padding and dilation.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from mpicaffe.engines.operations import ConvolutionSpec

PADDING = -1
LONGEST_RUN = 3


class Run(NamedTuple):
    """Taps with consecutive offsets. Neighbouring positions share most of what these read."""

    phase: int
    offset: int  # of the first
    taps: tuple[int, ...]


class Planes(NamedTuple):
    inputs: ndarray  # by phase and position: where the pixel starts in an image, or PADDING
    outputs: ndarray  # likewise, with one phase
    start: int  # all pixels lie between these two positions
    stop: int
    pitch: int
    runs: list[Run]


class _Axis:
    def __init__(self, spec: ConvolutionSpec, axis: int) -> None:
        size, outputs = spec.input_shape[2 + axis], spec.output_shape[2 + axis]
        # A single output fits any stride. With this one, no position but its own meets the taps.
        self._stride = stride = size if outputs == 1 else spec.stride[axis]
        reach = [tap * spec.dilation[axis] - spec.pad[axis] for tap in range(spec.kernel[axis])]
        self.remainders = sorted({*range(min(stride, size)), *(step % stride for step in reach)})
        self.taps = [(self.remainders.index(step % stride), step // stride) for step in reach]
        inputs = -(-size // stride)
        self.extent = max(inputs, outputs)
        self.pitch = max(self.extent, inputs - reach[0] // stride, outputs + reach[-1] // stride)

    def inputs(self, count: int) -> ndarray:
        """For each phase, the input's coordinate at that many positions."""
        return np.add.outer(self.remainders, np.arange(count) * self._stride)

    def runs(self) -> list[Run]:
        ordered = sorted((*place, tap) for tap, place in enumerate(self.taps))
        stretches = itertools.groupby(enumerate(ordered), lambda at: (at[1][0], at[1][1] - at[0]))
        runs = []
        for _, members in stretches:
            stretch = [member for _, member in members]
            pieces = -(-len(stretch) // LONGEST_RUN)
            for a, b in itertools.pairwise(len(stretch) * i // pieces for i in range(pieces + 1)):
                runs.append(Run(*stretch[a][:2], tuple(tap for *_, tap in stretch[a:b])))
        return runs


def planes_of(spec: ConvolutionSpec, slack: int) -> Planes:
    """The tables have room for all offsets, in both directions, and `slack` positions more."""
    down, across = _Axis(spec, 0), _Axis(spec, 1)
    pitch, count = across.pitch, down.extent * across.pitch
    runs = [
        Run(
            phase * len(across.remainders) + run.phase,
            shift * pitch + run.offset,
            tuple(row * spec.kernel[1] + tap for tap in run.taps),
        )
        for run in across.runs()
        for row, (phase, shift) in enumerate(down.taps)
    ]
    margin = max(abs(run.offset) for run in runs) + LONGEST_RUN

    def table(rows: ndarray, columns: ndarray, shape: tuple[int, ...]) -> ndarray:
        _, channels, height, width = shape
        row, column = rows[:, None, :, None], columns[None, :, None, :]
        inside = (row < height) & (column < width)
        places = np.where(inside, (row * width + column) * channels, PADDING).reshape(-1, count)
        result = np.full((len(places), count + 2 * margin + slack), PADDING)
        result[:, margin : margin + count] = places
        return result

    inputs = table(down.inputs(down.extent), across.inputs(pitch), spec.input_shape)
    outputs = table(np.arange(down.extent)[None], np.arange(pitch)[None], spec.output_shape)
    return Planes(inputs, outputs, margin, margin + count - pitch + across.extent, pitch, runs)
