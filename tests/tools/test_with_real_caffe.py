"""Caffe reads what the tools write, and its own tools agree. Set CAFFE to its `caffe` program."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import decode_datum
from mpicaffe.formats import binaryproto
from mpicaffe.tools.plot import collect_panels
from mpicaffe.tools.runs import read_runs
from tests.support import cases, tool_cases
from tests.support.paths import FIXTURES
from tests.support.processes import execute, run
from tests.support.results import assert_close
from tests.support.tool_cases import call, digest

CAFFE = os.environ.get("CAFFE")
pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not CAFFE, reason="CAFFE does not name a BVLC Caffe program"),
]


def caffe(line):
    program, *words = line.split()
    return execute([Path(CAFFE).with_name(program), *words])


def arrays(path):
    return {key: decode_datum(value, "").pixels for key, value in open_database(path).items()}


@pytest.mark.parametrize("name", tool_cases.COMMANDS)
def test_the_recorded_databases_are_caffes(name):
    tool_cases.write_inputs()
    caffe(tool_cases.COMMANDS[name])
    assert digest("out") == json.loads((FIXTURES / "tools.json").read_text())[name]


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
@pytest.mark.parametrize("encoding", ["", "png"])
def test_caffe_reads_our_database_and_mean_and_finds_the_same_mean(backend, encoding):
    pixels = tool_cases.write_inputs()
    call("convert_imageset", "images", "db", f"--backend={backend}", f"--encode_type={encoding}")
    call("compute_image_mean", "db", "ours")
    caffe(f"compute_image_mean --backend={backend} db theirs")
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    net = cases.data_layer(len(pixels), "", "db", 'mean_file: "ours"').replace(
        "LMDB", backend.upper()
    )
    Path("net").write_text(net + cases.layer("Silence", "label", "", name="quiet"))
    caffe(f"extract_features {FIXTURES}/start.caffemodel net data seen 1 lmdb")
    expected = np.array(list(arrays("db").values())) - binaryproto.read_blob("ours")
    assert_close(list(arrays("seen").values()), expected)


@pytest.mark.slow
def test_cifar_has_the_bytes_of_caffes():
    tool_cases.write_cifar(10000)
    os.mkdir("theirs")
    caffe("convert_cifar_data cifar theirs lmdb")
    call("convert_cifar_data", "cifar", "ours", "lmdb")
    for name in ("cifar10_train_lmdb", "cifar10_test_lmdb"):
        assert digest(f"ours/{name}") == digest(f"theirs/{name}")


def test_features_are_caffes_and_caffe_reads_them():
    Path("net").write_text(cases.training_net(4))
    line = f"extract_features {FIXTURES}/start.caffemodel net pool,label %s 3 lmdb"
    caffe(line % "theirs,their_labels")
    call(*(line % "ours,our_labels").split())
    ours, theirs = arrays("ours"), arrays("theirs")
    assert list(ours) == list(theirs) and digest("our_labels") == digest("their_labels")
    assert_close(list(ours.values()), list(theirs.values()))
    caffe("compute_image_mean ours mean")
    assert_close(binaryproto.read_blob("mean")[0], np.mean(list(ours.values()), axis=0))


def test_caffe_scores_converted_weights_the_same():
    Path("net").write_text(cases.training_net(4))
    original = FIXTURES / "caffe_iter_5.caffemodel"
    call("convert_weights", original, "ours.h5")
    call("convert_weights", f"{original}.h5", "ours.caffemodel", "--model=net")
    losses = [
        re.findall(r"Loss: (\S+)", caffe(f"caffe test -model=net -weights={path} -iterations=2"))
        for path in (original, "ours.h5", "ours.caffemodel")
    ]
    assert losses[0] and losses == [losses[0]] * 3


def test_caffes_log_plots_as_ours_does():
    Path("net.prototxt").write_text(cases.training_net(4))
    Path("solver").write_text(cases.SOLVER_COMMON + cases.SOLVER_CASES["sgd"] + cases.TESTING)
    words = f"train -solver=solver -weights={FIXTURES}/start.caffemodel"
    Path("theirs").write_text(caffe(f"caffe {words}"))
    Path("ours").write_text(run(*words.split()))
    ours, theirs = (collect_panels(read_runs([path])) for path in ("ours", "theirs"))
    assert list(ours) == list(theirs) == ["loss", "accuracy", "learning rate"]
    for title, panel in theirs.items():
        for curve, points in panel.items():
            assert_close(ours[title][curve], points)
