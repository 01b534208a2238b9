"""Pixels and batches against those that the real Caffe read from the same files."""

import shutil

import numpy as np
import pytest

from mpicaffe.data.images import read_image
from mpicaffe.formats import schema
from tests.support import data_cases
from tests.support.data_files import skip_without_plyvel
from tests.support.nets import make_net
from tests.support.paths import FIXTURES
from tests.support.results import assert_close, recorded


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "data", tmp_path / "data"))


def distance(name, color):
    ours = read_image(f"images/{name}", color=color).transpose(2, 0, 1)
    theirs = recorded("data.npz", f"image/{name}/")[str(color).lower()]
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs)


@pytest.mark.parametrize("color", [True, False])
@pytest.mark.parametrize("name", [*data_cases.LOSSLESS, *data_cases.JPEGS])
def test_images(name, color):
    assert distance(name, color).max() <= data_cases.JPEGS.get(name, 0)


def test_a_subsampled_jpeg_differs_only_in_colour():
    assert distance(data_cases.SUBSAMPLED, False).max() == 0
    assert distance(data_cases.SUBSAMPLED, True).mean() < 4


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("name", data_cases.BATCHES)
def test_batches(name, engine):
    skip_without_plyvel(data_cases.BATCHES[name])
    net = make_net(data_cases.BATCHES[name], engine, phase=schema.TEST)
    expected = recorded("data.npz", f"batches/{name}/")
    assert expected.keys() == net.outputs.keys()
    for number in range(3):
        net.forward()
        for top, arrays in expected.items():
            assert_close(net.blobs[top].data, arrays[number], 1e-6, top)


@pytest.mark.parametrize("name", data_cases.WINDOWS)
def test_windows(name):
    net = make_net(data_cases.WINDOWS[name])
    net.forward()
    labels = net.blobs["label"].data
    rows = np.c_[labels, net.blobs["data"].data.reshape(200, -1)]
    np.testing.assert_array_equal(np.unique(rows, axis=0), recorded("data.npz")[f"windows/{name}"])
    backgrounds = 120 if name == "square" else 100
    assert (labels > 0).tolist() == [False] * backgrounds + [True] * (200 - backgrounds)
