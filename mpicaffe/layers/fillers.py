"""Caffe's fillers: the first values of parameters, and DummyData's."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from mpicaffe.core.registry import Registry
from mpicaffe.errors import require
from mpicaffe.formats.schema import FillerParameter

Filler = Callable[[np.ndarray, FillerParameter, Generator], None]

FILLERS: Registry[Filler] = Registry("filler")
register_filler = FILLERS.register


def fill(array: np.ndarray, options: FillerParameter, key: int) -> None:
    filler = FILLERS[options.type]
    require(
        options.sparse == -1 or options.type == "gaussian",
        f'the "{options.type}" filler has no sparse option',
    )
    if array.size:
        filler(array, options, np.random.default_rng(key))


@register_filler("constant")
def _constant(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    array[...] = options.value


@register_filler("uniform")
def _uniform(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    require(options.min <= options.max, "the uniform filler's min is above its max")
    _draw_uniform(array, options.min, options.max, random)


@register_filler("gaussian")
def _gaussian(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    require(options.std > 0, "the gaussian filler's std must be positive")
    require(options.sparse >= -1, "the gaussian filler's sparse must be -1 or more")
    _draw_normal(array, options.mean, options.std, random)
    if options.sparse >= 0:
        array *= random.random(array.shape, np.float32) < options.sparse / _size(array, 0)


@register_filler("positive_unitball")
def _positive_unitball(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    _draw_uniform(array, 0, 1, random)
    array /= array.sum(axis=tuple(range(1, array.ndim)), keepdims=True)


@register_filler("xavier")
def _xavier(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    limit = math.sqrt(3 / _fan(array, options))
    _draw_uniform(array, -limit, limit, random)


@register_filler("msra")
def _msra(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    _draw_normal(array, 0, math.sqrt(2 / _fan(array, options)), random)


@register_filler("bilinear")
def _bilinear(array: np.ndarray, options: FillerParameter, random: Generator) -> None:
    require(
        array.ndim == 4 and array.shape[2] == array.shape[3],
        "the bilinear filler needs a square two-dimensional kernel",
    )
    size = array.shape[3]
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    array[...] = np.outer(ramp, ramp)


def _draw(array: np.ndarray, distribution: Callable[..., np.ndarray]) -> None:
    """Always in float32, so that a seed gives the same values in both precisions."""
    if array.dtype == np.float32:
        distribution(dtype=np.float32, out=array)
    else:
        array[...] = distribution(array.shape, np.float32)


def _draw_uniform(array: np.ndarray, low: float, high: float, random: Generator) -> None:
    _draw(array, random.random)
    array *= high - low
    array += low


def _draw_normal(array: np.ndarray, mean: float, deviation: float, random: Generator) -> None:
    _draw(array, random.standard_normal)
    array *= deviation
    array += mean


def _size(array: np.ndarray, axis: int) -> int:
    return array.shape[axis] if axis < array.ndim else 1


def _fan(array: np.ndarray, options: FillerParameter) -> float:
    fan_in, fan_out = array.size / _size(array, 0), array.size / _size(array, 1)
    return {
        FillerParameter.FAN_IN: fan_in,
        FillerParameter.FAN_OUT: fan_out,
        FillerParameter.AVERAGE: (fan_in + fan_out) / 2,
    }[options.variance_norm]
