"""Reading saved and recorded arrays, and comparing them."""

import numpy as np

from mpicaffe.formats import snapshot_files
from tests.support.paths import FIXTURES


def saved(path):
    layers = snapshot_files.read_weights(str(path)).layers
    return {f"{layer.name}/{i}": array for layer in layers for i, array in layer.blobs.items()}


def recorded(file, prefix=""):
    with np.load(FIXTURES / file) as arrays:
        return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}


def assert_close(actual, expected, tolerance=1e-4, what=""):
    """Relative to the array's largest value."""
    assert np.shape(actual) == np.shape(expected), what
    scale = max(np.abs(expected).max(initial=0), 1e-3)
    np.testing.assert_allclose(
        actual, expected, 0, tolerance * scale, equal_nan=False, err_msg=what
    )


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        assert actual[key].tobytes() == array.tobytes(), key
