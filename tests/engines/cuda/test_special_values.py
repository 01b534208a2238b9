"""The GPU engine, on the stand-in, with NaN, infinities and exact zeros."""

import numpy as np
import pytest

from mpicaffe.engines.cuda.cudnn import Pass
from tests.support.gpu_checks import build, engine
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.special_values import KERNELS, SHAPE, check_not_finite, convolution

pytestmark = needs_compiler


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "kernel",
    [
        *("strided", "sum", "batch_norm", "frozen_norm", "lone_maxima", "ReLU", "LRN", "Dropout"),
        *("ELU", "Sigmoid", "TanH", "Swish", "BNLL"),
    ],
)
def test_values_that_are_not_finite_pass_as_through_the_reference(kernel, value):
    check_not_finite(KERNELS[kernel], engine("float32"), value)


@pytest.mark.parametrize(
    ("kind", "exact"), [("Convolution", Pass.FORWARD), ("Deconvolution", Pass.INPUT)]
)
def test_cudnns_fft_and_winograd_serve_only_gradients(kind, exact):
    net = build(convolution(SHAPE, "num_output: 4 kernel_size: 3", kind), engine("float32"))
    for direction, (algorithm, _) in net.nodes[1].layer.op._algorithms.items():
        assert algorithm == (1 if direction is exact else 5)  # the stand-in prefers 5
