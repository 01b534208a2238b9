"""Marks that several test modules use."""

import importlib.util
import os

import pytest

needs_nvidia_libraries = pytest.mark.skipif(
    not (os.environ.get("REQUIRE_NVIDIA_LIBRARIES") or importlib.util.find_spec("cupy")),
    reason="needs CuPy and NVIDIA's wheels: .ci/gpu installs them, and runs these tests",
)


def slow(*values):
    """Test parameters that only `make test-slow` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
