"""Converting images between C order and channels-last."""

import math

import numpy as np
import pytest

from mpicaffe.engines.cpu import layouts
from mpicaffe.engines.layout import Layout
from tests.support.nets import engine


def arrays(shape, *kinds):
    """A random one, one that is all NaN, and the memory that follows that."""
    count = math.prod(shape)
    values, space = np.random.default_rng(0).random(count, "f"), np.full(count + 64, np.nan, "f")
    return kinds[0].view(values, shape), kinds[1].view(space, shape), space[count:]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kinds", [list(Layout), list(Layout)[::-1]])
@pytest.mark.parametrize(
    "shape", [(2, 3, 131, 127), (1, 21, 75, 67), (5, 32, 27, 27), (3, 17, 5, 9, 9), (40, 8, 65)]
)
def test_each_value_gets_to_its_place(shape, kinds, threads):
    source, target, beyond = arrays(shape, *kinds)
    assert layouts.convert(engine(threads=threads), source, target)
    np.testing.assert_array_equal(target, source)
    assert np.isnan(beyond).all()


@pytest.mark.parametrize("channels", [slice(None), slice(1), slice(0, None, 2)])
@pytest.mark.parametrize("first", Layout)
@pytest.mark.parametrize("second", Layout)
def test_like_layouts_and_parts_of_arrays_are_copied_too(first, second, channels):
    source, target, _ = arrays((2, 6, 100, 100), first, second)
    engine().convert(source[:, channels], target[:, channels])
    np.testing.assert_array_equal(target[:, channels], source[:, channels])
    assert np.isfinite(target).sum() == target[:, channels].size
