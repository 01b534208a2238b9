"""Small filters at stride 1 by Winograd's algorithm, which saves most of the multiplications."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.convolution import winograd_kernels
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.winograd_choice import choose_tile
from mpicaffe.engines.cpu.convolution.winograd_passes import Pass, plan_pass
from mpicaffe.engines.cpu.convolution.winograd_transforms import Tiling
from mpicaffe.engines.cpu.convolution.winograd_weights import convert_all
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import Convolution
from mpicaffe.engines.shelves import kept

_FLOAT = np.dtype(np.float32)
_NOTHING = np.zeros(0, _FLOAT)


class WinogradConvolution(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        axes = dict.fromkeys(f"F({m}, {r})" for m, r in zip(*self._tiling, strict=True) if r > 1)
        return f"Winograd {' x '.join(axes)}"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        plan = self._forward
        arrays = (flat(x), self._no_bias if bias is None else bias, int(self.spec.relu), flat(y))
        space, rooms = scratch("patches", plan.tiles, _FLOAT), scratch("packed", plan.rooms, _FLOAT)
        for group, sizes in enumerate(plan.groups):
            filters = self._of(group, weights)
            fill = partial(_pack, plan, filters, rooms)
            packed = kept(filters, plan.pack, plan.weights, fill) if plan.is_worth_keeping else None
            is_packed = packed is not None or not plan.blocks
            if packed is None:
                packed = scratch("weights", plan.blocks or plan.weights, _FLOAT)
                if is_packed:
                    fill(packed)
            arguments = (packed, is_packed, filters, *arrays, space, rooms, *sizes)
            winograd_kernels.forward(plan.parts, *arguments)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        plan = self._backward
        images = (flat(x), flat(dy), _NOTHING if dx is None else flat(dx))
        space, rooms = scratch("patches", plan.tiles, _FLOAT), scratch("packed", plan.rooms, _FLOAT)
        for group, sizes in enumerate(plan.groups):
            filters, packed = self._of(group, weights), _NOTHING
            sums = gradient = _NOTHING if dweights is None else self._of(group, dweights)
            if plan.blocks:
                packed = scratch("weights", plan.blocks, _FLOAT)
            else:
                if dx is not None:
                    fill = partial(_pack, plan, filters, rooms)
                    packed = derived(filters, plan.pack, plan.weights, fill, "weights")
                if dweights is not None:
                    sums = scratch("sums", plan.sums, _FLOAT)
            arguments = (packed, filters, *images, sums, space, rooms, *sizes)
            winograd_kernels.backward(plan.parts, *arguments)
            if sums is not gradient:
                convert_all(plan.packers, gradient, sums, rooms, plan.unpack)

    @cached_property
    def _tiling(self) -> Tiling:
        tiling = choose_tile(self.spec)
        assert tiling is not None
        return tiling

    @cached_property
    def _forward(self) -> Pass:
        return plan_pass(self.spec, self._tiling, self.engine, is_forward=True)

    @cached_property
    def _backward(self) -> Pass:
        return plan_pass(self.spec, self._tiling, self.engine, is_forward=False)

    @cached_property
    def _no_bias(self) -> ndarray:
        return np.zeros(self.spec.outputs, _FLOAT)

    def _of(self, group: int, weights: ndarray) -> ndarray:
        groups = self.spec.groups
        return flat(weights) if groups == 1 else weights.reshape(groups, -1)[group]


class WinogradDeconvolution(WinogradConvolution):
    """Here dx is a layer's result, so it comes from a forward pass, which keeps exact zeros."""

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        if dweights is not None:
            super().backward(x, weights, dy, None, dweights)
        if dx is not None:
            filters = weights.reshape(self.spec.groups, -1, weights.shape[1], weights[0, 0].size)
            flipped = filters.swapaxes(1, 2)[..., ::-1]
            fill = partial(np.copyto, src=flipped)
            copy = derived(filters, "flipped", flipped.shape, fill, "flipped")
            self._mirrored.forward(dy, copy.reshape(self._mirrored.spec.weight_shape), None, dx)

    @cached_property
    def _mirrored(self) -> Convolution:
        spec = self.spec
        pad = tuple(r - 1 - each for r, each in zip(spec.kernel, spec.pad, strict=True))
        turned = replace(spec, input_shape=spec.output_shape, outputs=spec.input_shape[1])
        return self.engine.prepare(replace(turned, pad=pad, transposed=False))


def _pack(plan: Pass, filters: ndarray, rooms: ndarray, packed: ndarray) -> None:
    convert_all(plan.packers, filters, packed, rooms, plan.pack)
