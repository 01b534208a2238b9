import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.errors import UserError
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.fillers import fill

SHAPE = (200, 50, 2, 2)  # fan in 200, fan out 800


def filled(options, shape=SHAPE, key=0):
    array = np.empty(shape, np.float32)
    fill(array, text_format.Parse(options, FillerParameter()), key)
    return array


@pytest.mark.parametrize(
    ("options", "mean", "variance", "largest"),
    [
        ("", 0, 0, 0),
        ("value: 2", 2, 0, 2),
        ('type: "uniform" min: 1 max: 4', 2.5, 0.75, 4),
        ('type: "gaussian" mean: 1 std: 2', 1, 4, None),
        ('type: "xavier"', 0, 1 / 200, (3 / 200) ** 0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, 1 / 800, (3 / 800) ** 0.5),
        ('type: "xavier" variance_norm: AVERAGE', 0, 1 / 500, (3 / 500) ** 0.5),
        ('type: "msra"', 0, 2 / 200, None),
        ('type: "msra" variance_norm: FAN_OUT', 0, 2 / 800, None),
    ],
)
def test_distributions(options, mean, variance, largest):
    array = filled(options)
    assert array.mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert array.var() == pytest.approx(variance, rel=0.03)
    if largest is None:
        assert array.max() > mean + 3 * variance**0.5
    else:
        assert array.max() == pytest.approx(largest, rel=0.001)


def test_sparse_keeps_that_many_weights_for_each_input():
    kept = np.count_nonzero(filled('type: "gaussian" sparse: 15'), axis=0)
    assert kept.mean() == pytest.approx(15, rel=0.05)


def test_positive_unitball_rows_sum_to_one():
    array = filled('type: "positive_unitball"')
    assert array.min() >= 0
    np.testing.assert_allclose(array.sum(axis=(1, 2, 3)), 1, rtol=1e-5)


@pytest.mark.parametrize("ramp", [[0.25, 0.75, 0.75, 0.25], [0.5, 1, 0.5]])
def test_bilinear(ramp):
    array = filled('type: "bilinear"', (2, 1, len(ramp), len(ramp)))
    np.testing.assert_array_equal(array[1, 0], np.outer(ramp, ramp))


def test_the_key_decides_the_values():
    first, again, other = (filled('type: "msra"', key=key) for key in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [('type: "xaiver"', 'did you mean "xavier"'), ('type: "msra" sparse: 3', "no sparse option")],
)
def test_mistakes(options, message):
    with pytest.raises(UserError, match=message):
        filled(options)
