"""Labels that are missing, fractional, sorted or numbered differently."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe.data.lists import read_image_list
from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from tests.support.cases import data_layer, layer
from tests.support.data_cases import database
from tests.support.data_files import (
    batches,
    encode,
    noise,
    write_leveldb,
)
from tests.support.databases import datum, write_lmdb
from tests.support.mistakes import (
    CLASSIFIER,
    DATA,
    REGRESSION,
    SCORES,
    SOLVER,
    assert_refused,
    complaints,
    hdf5,
    images,
)
from tests.support.nets import make_net, make_solver, write_job

pytestmark = pytest.mark.usefixtures("folder")


def test_fractional_labels_are_kept_in_a_list_and_refused_in_a_database():
    net = make_net(images([2.5, -0.75, 3, "1e-1"]))
    assert batches(net, 2, "label").ravel().tolist() == [2.5, -0.75, 3, np.float32(0.1)]
    status, said = complaints("convert_imageset", "./", "list.txt", "db")
    assert status == 1 and "list.txt:1: has the label 2.5" in said and not Path("db").exists()


@pytest.mark.parametrize("labels", ["1 0 1", "1\t0.5\t-1", "1,0,1", "1, 0, 1", "1;0;1"])
def test_several_labels_on_a_line_are_named(labels):
    images([0, labels])
    with pytest.raises(UserError, match=r"list\.txt:2: has 3 labels, but an image can have only"):
        read_image_list("list.txt")


@pytest.mark.parametrize("line", ["0.png,1", "0.png; 1"])
def test_a_comma_before_the_label_is_named(line):
    Path("list.txt").write_text(line)
    with pytest.raises(UserError, match=r"list\.txt:1: only a space may come between"):
        read_image_list("list.txt")


def test_a_name_may_end_in_a_number():
    Path("scan 7").touch()
    Path("list.txt").write_text("scan 7 1")
    assert read_image_list("list.txt").name(0) == "scan 7"


def test_a_list_without_labels_cannot_feed_a_loss():
    data = images(["", ""])
    assert_refused(data + CLASSIFIER, 'list.txt has no labels, but layer "loss"')
    assert batches(make_net(data + SCORES), 1, "label").tolist() == [[0, 0]]
    assert complaints("convert_imageset", "./", "list.txt", "db") == (0, "")
    assert_refused(
        database("db", "batch_size: 2") + REGRESSION, 'db has no labels, but layer "loss"'
    )


def stored(write):
    def source(labels, options=""):
        write("db", (datum(np.zeros((1, 1, 1), "u1"), label) for label in labels))
        return database("db", f"batch_size: 2 {options}")

    return source


SOURCES = {
    "lmdb": stored(write_lmdb),
    "leveldb": stored(write_leveldb),
    "list": images,
    "hdf5": lambda labels, options="": hdf5(*np.array_split(labels, 3), options=options),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_sorted_data_get_a_warning_unless_they_are_shuffled(kind, logged, monkeypatch):
    def warns(labels, options=""):
        monkeypatch.chdir(tempfile.mkdtemp(dir="."))
        logged.clear()
        make_solver(SOLVER, SOURCES[kind](labels, options) + CLASSIFIER).step(1)
        return "is sorted by label" in logged.text

    assert warns(np.repeat([2, 0, 1], 5))
    assert not warns(np.repeat([2, 0, 1], 5), "shuffle: true")
    assert not warns(np.arange(15) % 3) and not warns(np.ones(15, int))
    assert warns(np.repeat([0, 1], 600))  # whose first class is longer than the sample


def test_sorted_data_are_named_by_the_tools_and_never_scanned(monkeypatch):
    monkeypatch.setattr("mpicaffe.data.label_order.SAMPLE", 4)
    images(np.repeat([0, 1, 2], 9))
    assert complaints("convert_imageset", "./", "list.txt", "mixed", "--shuffle") == (0, "")
    assert (
        "list.txt is sorted by label" in complaints("convert_imageset", "./", "list.txt", "db")[1]
    )
    records = [datum(noise(1, 1, 1), 0)] * 30 + [b"never read"] * 9 + [datum(noise(1, 1, 1), 1)]
    write_lmdb("large", records)
    write_job(SOLVER, database("large", "batch_size: 2") + CLASSIFIER)
    status, said = complaints("check", "solver.prototxt")
    assert status == 0 and "large is sorted by label" in said


def test_a_test_net_may_be_sorted(logged):
    test = images(np.repeat([0, 1, 2], 5)) + SCORES.replace("scores", "s")
    Path("test.prototxt").write_text(test + layer("Accuracy", "s label", "accuracy"))
    testing = ' test_net: "test.prototxt" test_iter: 1 test_interval: 1'
    solver = make_solver(SOLVER.replace("net:", "train_net:") + testing, DATA + CLASSIFIER)
    solver.step(1)
    assert solver.test_nets[0].param.state.phase == schema.TEST and "sorted" not in logged.text


def test_test_data_must_number_the_classes_as_the_training_data_do():
    for folder in ("train/ant", "train/bee", "train/cat", "val/ant", "val/cat"):
        Path(folder).mkdir(parents=True)
        Path(folder, "0.png").write_bytes(encode(noise(2, 2, 3)))
    for argv in ("train train_db", "val shifted", "val val_db --classes=train_db"):
        assert complaints("convert_imageset", *argv.split()) == (0, "")

    def job(test):
        write_job(
            SOLVER + " test_iter: 1 test_interval: 9",
            data_layer(2, "include { phase: TRAIN }", "train_db")
            + data_layer(2, "include { phase: TEST }", test)
            + CLASSIFIER,
        )
        return complaints("check", "solver.prototxt")

    assert job("val_db") == (0, "")
    cause = '"cat" has the label 1 in shifted, but 2 in train_db'
    status, said = job("shifted")
    assert status == 1 and cause in said
    with pytest.raises(UserError, match=cause):
        mpicaffe.get_solver("solver.prototxt")
