"""The GPU engine, on the stand-in, with NaN, infinities and exact zeros."""

import numpy as np
import pytest

from tests.support.gpu_checks import engine
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.special_values import KERNELS, check_not_finite

pytestmark = needs_compiler


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "kernel",
    [
        *("strided", "sum", "batch_norm", "frozen_norm", "lone_maxima", "ReLU", "LRN", "Dropout"),
        *("ELU", "Sigmoid", "TanH", "Swish", "HardSwish", "BNLL"),
    ],
)
def test_values_that_are_not_finite_pass_as_through_the_reference(kernel, value):
    check_not_finite(KERNELS[kernel], engine("float32"), value)
