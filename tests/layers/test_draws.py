"""Each layer type on random shapes and options: against Caffe, and against finite differences."""

import functools
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.formats import schema
from tests.support.layer_choices import MATRIX, MATRIX_FILE
from tests.support.layer_draws import DRAWERS, RECORDED_DRAWS, draw, results
from tests.support.layer_trials import assert_gradients_match_differences, filled_net
from tests.support.nets import ENGINES, parameters
from tests.support.paths import FIXTURES
from tests.support.processes import execute
from tests.support.results import assert_close

IN_PLACE = [
    *("AbsVal", "BNLL", "Bias", "ELU", "Eltwise", "Exp", "LRN", "Log", "MVN", "PReLU", "Power"),
    *("Power of any sign", "ReLU", "Scale", "Sigmoid", "Softmax", "TanH"),
]
WITHOUT_GRADIENT = ("Accuracy", "ArgMax", "Threshold")


@pytest.fixture(autouse=True)
def matrix_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blob = schema.BlobProto(shape={"dim": [3, 3]}, data=MATRIX.ravel())
    Path(MATRIX_FILE).write_bytes(blob.SerializeToString())


@functools.cache
def read_recording(path):
    with np.load(path) as file:
        values, index = file["values"], json.loads(str(file["index"]))
    return {
        name: {
            key: values[start : start + math.prod(shape)].reshape(shape)
            for key, (start, shape) in arrays.items()
        }
        for name, arrays in index.items()
    }


def compare(kind, engine, path=FIXTURES / "layer_draws.npz", in_place=False, visible=EVERYTHING):
    names = [name for name in read_recording(path) if name.startswith(f"{kind}/")]
    assert len(names) >= RECORDED_DRAWS
    for name in names:
        case, expected = draw(name), read_recording(path)[name]
        net = filled_net(name, case, engine, in_place=in_place, visible=visible)
        readable = net.blobs if visible is EVERYTHING else {}
        found = results(case, readable, parameters(net), net.forward, net.backward)
        assert in_place or visible == () or found.keys() == expected.keys()
        # The loss is a sum that may cancel, so its error goes with the size of its terms.
        terms = sum(np.abs(array).sum() for key, array in expected.items() if key[:2] != "d ")
        assert found.pop("loss") == pytest.approx(expected["loss"], abs=1e-4 * float(terms)), (
            name,
            case,
        )
        for key, array in found.items():
            # A saturated tanh's slope, 1 - y * y, is known only to about 1e-7, however small it is.
            tolerance = 1e-4 if np.abs(expected[key]).max(initial=0) > 0.01 else 1e-3
            assert_close(array, expected[key], tolerance, f"{key} of {name}: {case}")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", DRAWERS)
def test_matches_caffe(kind, engine):
    compare(kind, engine)


@pytest.mark.parametrize("kind", DRAWERS)
def test_matches_caffe_when_blobs_share_memory(kind):
    compare(kind, "tuned", visible=())


@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
@pytest.mark.parametrize("kind", IN_PLACE)
def test_an_in_place_chain_gives_what_caffe_does_with_separate_blobs(kind, visible):
    compare(kind, "tuned", in_place=True, visible=visible)


@pytest.mark.parametrize("kind", [kind for kind in DRAWERS if kind not in WITHOUT_GRADIENT])
def test_gradients_match_finite_differences(kind):
    # Caffe's ContrastiveLoss adds 1e-4 to the distance that it divides by.
    tolerance = 1e-3 if kind == "ContrastiveLoss" else 1e-5
    for name in (f"{kind}/{index}" for index in range(RECORDED_DRAWS)):
        assert_gradients_match_differences(name, draw(name), tolerance=tolerance)


@pytest.mark.slow
@pytest.mark.skipif("CAFFE" not in os.environ, reason="needs CAFFE, the path of BVLC's program")
def test_matches_the_live_caffe_on_many_more_draws(tmp_path):
    python, path = Path(os.environ["CAFFE"]).with_name("python"), tmp_path / "many.npz"
    execute([python, FIXTURES / "record_layers.py", path, "40"], env={"GLOG_minloglevel": "2"})
    for kind in DRAWERS:
        for engine in ENGINES:
            compare(kind, engine, path)
