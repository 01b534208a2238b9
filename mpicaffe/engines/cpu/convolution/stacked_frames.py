"""A convolution as one over an axis fewer: for 3-D and more, and for filters too large otherwise.

A frame is one position on the first spatial axis. The input frames that an output frame needs are
stacked into its channels, a piece of the batch at a time. Each channel's taps lie side by side, so
the weights are in the right order as they are, and groups stay together.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from numpy import ndarray, uintp

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.merged_axes import as_two_axes
from mpicaffe.engines.cpu.convolution.winograd_choice import choose_tile, relative_cost
from mpicaffe.engines.cpu.copying import clear
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.layout import Layout, flat
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_PIECE_PIXELS = 8192  # for each thread; the weights are repacked for every piece
_PIECE_ELEMENTS = 1 << 20, 1 << 24  # the fewest and the most
_BLOCK = 256  # elements of a frame whose taps are interleaved in cache
_STACKING_COST = 4  # in vector multiplications, for each element


def pays_to_stack_rows(spec: ConvolutionSpec) -> bool:
    """For a 2-D filter that has no Winograd algorithm, such as 9x9: one of its rows may have."""
    if spec.kernel[0] == 1 or (max(spec.kernel) < 8 and spec.stride[0] == 1):
        return False
    line = as_two_axes(_stacked(spec))
    if line is None or (tiling := choose_tile(line)) is None:
        return False
    uses = spec.kernel[1] * math.ceil(spec.outputs / spec.groups / LANES)
    return relative_cost(line, tiling) + _STACKING_COST / uses < 0.7


def of_frames(spec: ConvolutionSpec, frames: int, taps: int) -> ConvolutionSpec:
    """The convolution of that many stacks, each of `taps` frames."""
    shape = (frames, spec.input_shape[1] * taps, *spec.input_shape[3:])
    window = {key: getattr(spec, key)[1:] for key in ("kernel", "stride", "pad", "dilation")}
    return replace(spec, input_shape=shape, **window)


def cut_into_pieces(
    engine: Engine, spec: ConvolutionSpec, pixels: int, elements: int
) -> list[tuple[int, Convolution]]:
    """The first image of each piece, and its convolution. A thread should get about that many
    output `pixels` of it, and each image takes that many `elements` of working memory.
    """
    images, threads = max(1, spec.input_shape[0]), engine.threads
    fewest, most = (count // elements for count in _PIECE_ELEMENTS)
    step = max(1, fewest, min(pixels // math.prod(spec.output_shape[2:]), most)) * threads
    step = math.ceil(images / math.ceil(images / step) / threads) * threads
    counts = {first: min(step, images - first) for first in range(0, images, step)}
    ops = {
        count: engine.prepare(replace(spec, input_shape=(count, *spec.input_shape[1:])))
        for count in set(counts.values())
    }
    return [(first, ops[count]) for first, count in counts.items()]


def _stacked(spec: ConvolutionSpec) -> ConvolutionSpec:
    return of_frames(spec, spec.input_shape[0] * spec.output_shape[2], spec.kernel[0])


class _Depth(NamedTuple):
    inputs: int  # frames
    outputs: int
    taps: int
    stride: int
    pad: int
    dilation: int
    frame: int  # elements


class StackedFrames(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self._pieces[0][1].name} on stacked frames"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        for first, op in self._pieces:
            stack = self._room("x", op)
            self._move(x, stack, first, fold=False)
            op.forward(stack, weights.reshape(op.spec.weight_shape), bias, _frames(y, first, op))

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        shape = self._pieces[0][1].spec.weight_shape
        weights, total = weights.reshape(shape), None
        if dx is not None:
            clear(self.engine, flat(dx))
        for first, op in self._pieces:
            stack, dstack, summand = self._room("x", op), None, None
            if dx is not None:
                dstack = self._room("dx", op)
            if dweights is not None:
                self._move(x, stack, first, fold=False)
                total = dweights.reshape(shape)
                summand = scratch(self._slot("dweights"), shape, x.dtype) if first else total
            op.backward(stack, weights, _frames(dy, first, op), dstack, summand)
            if dx is not None and dstack is not None:
                self._move(dx, dstack, first, fold=True)
            if total is not None and first:
                total += summand

    @cached_property
    def _depth(self) -> _Depth:
        spec, (_, channels, frames, *image) = self.spec, self.spec.input_shape
        window = spec.kernel[0], spec.stride[0], spec.pad[0], spec.dilation[0]
        return _Depth(frames, spec.output_shape[2], *window, channels * math.prod(image))

    @cached_property
    def _pieces(self) -> list[tuple[int, Convolution]]:
        """The first output frame of each, counted through the batch, and its convolution."""
        stack = self._depth.frame * self._depth.taps
        return cut_into_pieces(self.engine, _stacked(self.spec), _PIECE_PIXELS, stack)

    def _slot(self, name: str) -> str:
        """With four axes, the inner convolution stacks frames too."""
        return f"stacked {name} {len(self.spec.kernel)}"

    def _room(self, name: str, op: Convolution) -> ndarray:
        shape = op.spec.input_shape
        memory = scratch(self._slot(name), math.prod(shape), self.engine.dtype)
        return Layout.CHANNELS_LAST.view(memory, shape)

    def _move(self, clips: ndarray, stack: ndarray, first: int, *, fold: bool) -> None:
        _move(
            parts_for(self.engine, stack.size), flat(clips), flat(stack), self._depth, first, fold
        )


def _frames(clips: ndarray, first: int, op: Convolution) -> ndarray:
    shape = op.spec.output_shape
    return Layout.CHANNELS_LAST.view(flat(clips)[first * math.prod(shape[1:]) :], shape)


@inline
def _move_tap(source: ndarray, target: ndarray, taps: int, fold: bool) -> None:
    if fold:
        for i in range(len(source)):
            source[i] += target[uintp(i * taps)]
    else:
        for i in range(len(source)):
            target[uintp(i * taps)] = source[i]


@kernel
def _move(
    part: int, parts: int, clips: ndarray, stack: ndarray, depth: _Depth, first: int, fold: bool
) -> None:
    """Stack the inputs of the output frames from `first` on, or add the stack into them."""
    start, stop = share(depth.frame, part, parts)
    for frame in range(len(stack) // (depth.frame * depth.taps)):
        clip, position = divmod(first + frame, depth.outputs)
        for block in range(start, stop, _BLOCK):
            count = min(_BLOCK, stop - block)
            for tap in range(depth.taps):
                origin = position * depth.stride - depth.pad + tap * depth.dilation
                at = (clip * depth.inputs + origin) * depth.frame + block
                taps = stack[(frame * depth.frame + block) * depth.taps + tap :]
                if 0 <= origin < depth.inputs:
                    _move_tap(clips[at : at + count], taps, depth.taps, fold)
                elif not fold:
                    for i in range(count):
                        taps[uintp(i * depth.taps)] = 0
