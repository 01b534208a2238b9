"""Ordinary mistakes in data and nets are named, by `check`, `train` and scripts alike."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe import main
from mpicaffe.data.images import read_image
from mpicaffe.data.lists import read_image_list
from mpicaffe.errors import UserError
from mpicaffe.formats import schema, snapshot_files
from mpicaffe.tools.mean import encode_mean
from tests.support.cases import data_layer, inputs, layer, learned
from tests.support.data_cases import database, hdf5_data, image_data
from tests.support.data_files import (
    batches,
    encode,
    noise,
    write_hdf5,
    write_image_list,
    write_leveldb,
)
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net, make_solver, write_job

pytestmark = pytest.mark.usefixtures("folder")
SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 9 solver_mode: CPU '
SOLVER += "snapshot_after_train: false"
DATA = database("train_lmdb", "batch_size: 4 backend: LMDB", "scale: 0.001")
SCORES = learned("InnerProduct", "data", "scores", 3)
CLASSIFIER = SCORES + layer("SoftmaxWithLoss", "scores label", "loss")
REGRESSION = learned("InnerProduct", "data", "y", 1) + layer("EuclideanLoss", "y label", "loss")


@pytest.fixture
def command(capsys):
    """Runs one in this process, and gives its status and its warnings and errors."""

    def command(*argv):
        capsys.readouterr()
        status = main(list(argv))
        lines = capsys.readouterr().err.splitlines()
        return status, "\n".join(line for line in lines if line.startswith(("W", "E")))

    return command


@pytest.fixture
def refused(command):
    def refused(net, cause):
        write_job(SOLVER, net)
        status, said = command("check", "solver.prototxt")
        assert status == 1 and cause in said and f"\n{said}".count("\nE") == 1, said
        for train in (lambda: make_solver(SOLVER).solve(), lambda: script().step(9)):
            with pytest.raises(UserError) as error:
                train()
            assert cause in str(error.value) and "base_lr" not in str(error.value)

    return refused


def script(net=None):
    write_job(SOLVER, net)
    return mpicaffe.get_solver("solver.prototxt")


def python(bottoms, top, forward, options=""):
    Path(f"makes_{top}.py").write_text(
        "import mpicaffe, numpy as np\n"
        "class Layer(mpicaffe.Layer):\n"
        "    def reshape(self, bottom, top): top[0].reshape(4, 1)\n"
        f"    def forward(self, bottom, top): top[0].data[...] = {forward}\n"
    )
    options += f' python_param {{ module: "makes_{top}" layer: "Layer" }}'
    return layer("Python", bottoms, top, options)


def hdf5(*label_files, tops="data label", options=""):
    for number, labels in enumerate(label_files):
        data = np.ones((len(labels), 2), "f4")
        write_hdf5(f"{number}.h5", **dict(zip(tops.split(), (data, labels), strict=True)))
    Path("h5.txt").write_text("".join(f"{number}.h5\n" for number in range(len(label_files))))
    return hdf5_data("h5.txt", f"batch_size: 4 {options}", tops)


def images(labels, options=""):
    write_image_list("list.txt", noise(1, 2, 2, 3))
    Path("list.txt").write_text("".join(f"0.png {label}\n" for label in labels))
    return image_data("list.txt", f"batch_size: 2 {options}", "scale: 0.001")


def test_check_names_a_database_that_is_not_there_yet(refused):
    refused(database("later", "batch_size: 4") + CLASSIFIER, "later: there is no such database")


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "an infinity")])
def test_nan_in_hdf5_is_named_with_file_and_row(value, name, refused):
    net = hdf5(np.ones(7), np.where(np.arange(12) == 9, value, 1), options="shuffle: true")
    refused(net + REGRESSION, f'1.h5: row 9 of "label" holds {name}')


def test_nan_in_records_and_means_is_named(refused, command):
    pixels = np.ones((16, 2, 2, 2), "f4")
    pixels[13, 1, 1, 0] = np.nan
    write_lmdb("floats", map(datum, pixels))
    refused(database("floats", "batch_size: 4") + CLASSIFIER, "record '00000013' holds NaN")
    status, said = command("compute_image_mean", "floats", "mean")
    assert status == 1 and "floats: record '00000013' holds NaN" in said
    Path("mean").write_bytes(encode_mean(pixels[13]))
    net = database("floats", "batch_size: 4", 'mean_file: "mean"') + CLASSIFIER
    refused(net, "mean: channel 1 holds NaN")


def test_nan_in_a_scripts_arrays_is_named():
    options = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    solver = script(layer("MemoryData", "", "data label", options) + REGRESSION)
    data = np.ones((6, 1, 1, 1), "f4")
    solver.net.set_input_arrays(data, np.ones(6, "f4"))
    solver.step(1)
    data[5] = np.nan
    with pytest.raises(UserError, match="row 5 of the data given to set_input_arrays holds NaN"):
        solver.step(2)


def test_nan_from_a_python_layer_is_blamed_on_it():
    net = DATA + python("", "bad", "np.nan")
    net += REGRESSION.replace('"label"', '"bad"')
    with pytest.raises(UserError, match=r'the data of layer "bad" \(Python\) hold NaN[^;]*$'):
        make_solver(SOLVER, net).solve()


def test_nan_may_mark_missing_values_for_a_python_layer():
    net = hdf5(np.array([[1], [np.nan], [2], [3]]), tops="data gaps")
    solver = make_solver(
        SOLVER, net + python("gaps", "label", "np.nan_to_num(bottom[0].data)") + REGRESSION
    )
    solver.solve()
    assert solver.net.blobs["label"].data.ravel().tolist() == [1, 0, 2, 3]


def test_a_loss_says_that_it_has_no_ignore_label(logged):
    make_net(
        inputs(a=[1], b=[1]) + layer("EuclideanLoss", "a b", "l", "loss_param { ignore_label: 1 }")
    )
    assert "loss_param is ignored: EuclideanLoss does not use it" in logged.text


def normalised(frozen, extra=""):
    options = f"batch_norm_param {{ use_global_stats: {frozen} }} {extra}"
    return DATA + layer("BatchNorm", "data", "data", options, name="norm") + CLASSIFIER


def test_frozen_batch_norm_needs_statistics_by_the_first_step(refused, command):
    refused(normalised("true"), 'layer "norm" (BatchNorm): has use_global_stats: true, but no')
    measuring = script(normalised("false"))
    measuring.step(1)
    measuring.net.save("weights.caffemodel")
    solver = script(normalised("true"))
    solver.net.copy_from("weights.caffemodel")
    solver.step(1)
    assert command("check", "solver.prototxt", "--weights=weights.caffemodel") == (0, "")


def test_frozen_batch_norm_may_share_the_statistics_of_another():
    shared = "".join(f'param {{ name: "{name}" }} ' for name in "abc")
    solver = script(normalised("true", shared) + layer("BatchNorm", "data", "other", shared))
    solver.step(1)
    assert solver.net.params["norm"][2].data == 1


def named_by_phase(kind, options=""):
    rules = {"trained": "include { phase: TRAIN } ", "tested": "include { phase: TEST } "}
    layers = (layer(kind, "data", "data", rule + options, name=n) for n, rule in rules.items())
    return DATA + "".join(layers) + CLASSIFIER


def test_a_test_nets_batch_norm_needs_a_namesake_that_measures(command):
    solver = SOLVER + " test_iter: 1 test_interval: 5"
    write_job(solver, named_by_phase("BatchNorm"))
    for verb in ("check", "train"):
        status, said = command(verb, "solver.prototxt")
        assert status == 1 and 'layer "tested" (BatchNorm): has no namesake' in said
    write_job(solver, DATA + layer("BatchNorm", "data", "data", name="norm") + CLASSIFIER)
    assert command("check", "solver.prototxt") == (0, "")


@pytest.mark.parametrize("rate", [0, 1])
def test_a_test_nets_layer_that_is_never_trained_is_named_unless_it_is_fixed(rate, logged):
    net = named_by_phase("Scale", f"param {{ lr_mult: {rate} }}")
    make_solver(SOLVER + " test_iter: 1 test_interval: 5", net).step(1)
    assert ("tested untrained: tested\n" in logged.text) == bool(rate)


def test_a_run_that_has_trained_without_statistics_may_go_on(logged):
    solver = make_solver(SOLVER, normalised("true"))
    solver.iter = 8
    solver.solve()
    assert solver.iter == 9 and "but no statistics" in logged.text


def test_a_training_net_needs_a_loss(refused):
    refused(DATA + SCORES + python("scores", "error", "1"), "the training net has no loss")


def test_layers_that_no_loss_reaches_are_named(logged):
    make_solver(SOLVER, DATA + CLASSIFIER + learned("InnerProduct", "data", "head", 1)).step(1)
    assert "No loss sends a gradient, so these learn nothing: head" in logged.messages


def test_a_script_may_supply_the_gradients(logged):
    for way in ("apply_update", "callback", "force_backward"):
        solver = script(f"force_backward: {way == 'force_backward'}\n" + DATA + SCORES)
        bias = solver.net.params["scores"][1]
        before = bias.data.copy()
        if way == "apply_update":
            bias.diff[...] = 4
            solver.apply_update()
        elif way == "callback":
            solver.add_callback(lambda: None, lambda bias=bias: bias.diff.fill(4))
            solver.step(1)
        else:
            solver.net.blobs["scores"].diff[...] = 1
            solver.step(1)
        np.testing.assert_allclose(before - bias.data, 0.04, 1e-4, err_msg=way)
    assert "no loss" not in logged.text.lower()


def test_fractional_labels_are_kept_in_a_list_and_refused_in_a_database(command):
    net = make_net(images([2.5, -0.75, 3, "1e-1"]))
    assert batches(net, 2, "label").ravel().tolist() == [2.5, -0.75, 3, np.float32(0.1)]
    status, said = command("convert_imageset", "./", "list.txt", "db")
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


def test_a_list_without_labels_cannot_feed_a_loss(refused, command):
    data = images(["", ""])
    refused(data + CLASSIFIER, 'list.txt has no labels, but layer "loss"')
    assert batches(make_net(data + SCORES), 1, "label").tolist() == [[0, 0]]
    assert command("convert_imageset", "./", "list.txt", "db") == (0, "")
    refused(database("db", "batch_size: 2") + REGRESSION, 'db has no labels, but layer "loss"')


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


def test_sorted_data_are_named_by_the_tools_and_never_scanned(command, monkeypatch):
    monkeypatch.setattr("mpicaffe.data.label_order.SAMPLE", 4)
    images(np.repeat([0, 1, 2], 9))
    assert command("convert_imageset", "./", "list.txt", "mixed", "--shuffle") == (0, "")
    assert "list.txt is sorted by label" in command("convert_imageset", "./", "list.txt", "db")[1]
    records = [datum(noise(1, 1, 1), 0)] * 30 + [b"never read"] * 9 + [datum(noise(1, 1, 1), 1)]
    write_lmdb("large", records)
    write_job(SOLVER, database("large", "batch_size: 2") + CLASSIFIER)
    status, said = command("check", "solver.prototxt")
    assert status == 0 and "large is sorted by label" in said


def test_a_test_net_may_be_sorted(logged):
    test = images(np.repeat([0, 1, 2], 5)) + SCORES.replace("scores", "s")
    Path("test.prototxt").write_text(test + layer("Accuracy", "s label", "accuracy"))
    testing = ' test_net: "test.prototxt" test_iter: 1 test_interval: 1'
    solver = make_solver(SOLVER.replace("net:", "train_net:") + testing, DATA + CLASSIFIER)
    solver.step(1)
    assert solver.test_nets[0].param.state.phase == schema.TEST and "sorted" not in logged.text


def test_test_data_must_number_the_classes_as_the_training_data_do(command):
    for folder in ("train/ant", "train/bee", "train/cat", "val/ant", "val/cat"):
        Path(folder).mkdir(parents=True)
        Path(folder, "0.png").write_bytes(encode(noise(2, 2, 3)))
    for argv in ("train train_db", "val shifted", "val val_db --classes=train_db"):
        assert command("convert_imageset", *argv.split()) == (0, "")

    def job(test):
        write_job(
            SOLVER + " test_iter: 1 test_interval: 9",
            data_layer(2, "include { phase: TRAIN }", "train_db")
            + data_layer(2, "include { phase: TEST }", test)
            + CLASSIFIER,
        )
        return command("check", "solver.prototxt")

    assert job("val_db") == (0, "")
    cause = '"cat" has the label 1 in shifted, but 2 in train_db'
    status, said = job("shifted")
    assert status == 1 and cause in said
    with pytest.raises(UserError, match=cause):
        mpicaffe.get_solver("solver.prototxt")


def test_gray_is_honoured_for_encoded_files(command):
    write_image_list("list.txt", [noise(4, 4, 3), noise(4, 4)])
    assert command("convert_imageset", "./", "list.txt", "db", "--gray", "--encoded") == (0, "")
    expected = [read_image(f"{index}.png", color=False).transpose(2, 0, 1) for index in (0, 1)]
    np.testing.assert_array_equal(
        batches(make_net(database("db", "batch_size: 2")), 1)[0], expected
    )


@pytest.mark.parametrize("kind", ["onnx", "mean", "datum"])
def test_a_foreign_file_is_no_solver_state(kind):
    contents = {
        # ir_version 8, producer_name "tool", an empty producer_version, model_version 1, a graph
        "onnx": b"\x08\x08\x12\x04tool\x1a\x00\x28\x01\x3a\x03\x12\x01g",
        "mean": encode_mean(np.ones((1, 2, 2))),
        "datum": datum(noise(1, 2, 2), 1),
    }
    Path("file").write_bytes(contents[kind])
    for read in (snapshot_files.read_weights, snapshot_files.read_state):
        with pytest.raises(UserError, match="file: is not a Caffe weights or solver state file"):
            read("file")


@pytest.mark.parametrize("surplus", ['input: "data"', "input_dim: 1 "])
def test_what_caffe_drops_of_an_input_is_dropped(surplus, logged):
    assert make_net(surplus + DATA + CLASSIFIER).forward() == make_net(DATA + CLASSIFIER).forward()
    assert "ignored" in logged.text


def test_hdf5_files_may_differ_in_axes_of_one():
    net = make_net(hdf5(np.arange(3), np.arange(3, 8).reshape(5, 1)))
    assert batches(net, 2, "label").tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
