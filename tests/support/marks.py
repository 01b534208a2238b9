"""Marks for single parameters of a test."""

import pytest


def slow(*values):
    """Test parameters that only `make test-slow` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
