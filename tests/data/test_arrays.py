"""HDF5Data, HDF5Output and MemoryData."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe.data import hdf5_source
from mpicaffe.errors import UserError
from tests.support.cases import inputs, layer
from tests.support.data_cases import hdf5_data
from tests.support.data_files import batches, write_hdf5
from tests.support.mistakes import hdf5
from tests.support.nets import make_net

pytestmark = pytest.mark.usefixtures("folder")
DATA, LABELS = np.arange(24.0).reshape(6, 4), np.arange(6)


def reading(*files, options="batch_size: 6", tops="data label", **net_options):
    Path("list.txt").write_text("\n".join(files))
    return make_net(hdf5_data("list.txt", options, tops), **net_options)


def test_a_rank_reads_only_its_rows():
    rows = np.random.RandomState(0).normal(size=(6, 500))
    write_hdf5("a.h5", {"chunks": (1, 500), "fletcher32": True}, data=rows)
    content = Path("a.h5").read_bytes()
    Path("a.h5").write_bytes(content.replace(rows[4].tobytes(), bytes(4000)))
    options = {"options": "batch_size: 3", "tops": "data", "ranks": 2, "dtype": "float64"}
    np.testing.assert_array_equal(batches(reading("a.h5", **options), 2), [rows[:3]] * 2)
    with pytest.raises(UserError, match=r"list.txt:1: a.h5: is damaged"):
        reading("a.h5", rank=1, **options).forward()


def test_more_files_than_stay_open(monkeypatch, logged):
    monkeypatch.setattr(hdf5_source, "_OPEN_FILES", 2)
    write_hdf5("none.h5", data=DATA[:0], label=LABELS[:0])
    for i, options in enumerate([None, {"compression": "gzip"}, None]):
        write_hdf5(f"{i}.h5", options, data=DATA[2 * i : 2 * i + 2], label=[2 * i, 2 * i + 1])
    net = reading("0.h5", "none.h5", "1.h5", "2.h5", options="batch_size: 6 shuffle: true")
    for _ in range(4):
        (data,), labels = batches(net, 1), net.blobs["label"].data.astype(int)
        assert sorted(labels) == list(LABELS)
        np.testing.assert_array_equal(data, DATA[labels])
    assert "makes shuffling slow" in logged.text


def test_groups_user_blocks_and_files_that_the_program_has_open():
    with h5py.File("a.h5", "w", userblock_size=512) as file:  # as MATLAB writes them
        file["set/data"] = DATA
    with h5py.File("a.h5", "r"):
        np.testing.assert_array_equal(
            batches(reading("a.h5", tops="set/data"), 1, "set/data"), [DATA]
        )


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_data_in_another_file_is_read_and_missed(kind):
    write_hdf5("other.h5", data=DATA)
    with h5py.File("a.h5", "w") as file:
        if kind == "link":
            file["data"] = h5py.ExternalLink("other.h5", "data")
        else:
            layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
            layout[:] = h5py.VirtualSource("other.h5", "data", DATA.shape)
            file.create_virtual_dataset("data", layout)
    np.testing.assert_array_equal(batches(reading("a.h5", tops="data"), 1), [DATA])
    os.remove("other.h5")
    with pytest.raises(UserError, match=r'"data" is .* other.h5, .* not found'):
        reading("a.h5", tops="data")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": DATA, "labels": LABELS}, 'has no dataset "label" .*did you mean "labels"'),
        ({"data": DATA, "label": LABELS[:5]}, '"label" has 5 rows, but "data" has 6'),
        ({"data": DATA[:, :3], "label": LABELS}, 'the rows of "data" have the shape 3, but 4 in'),
        ({"data": DATA, "label": [b"cat"] * 6}, '"label" does not hold numbers'),
        ({"data": DATA, "label": 3}, '"label" has no rows'),
    ],
)
def test_bad_datasets(arrays, message):
    write_hdf5("a.h5", data=DATA, label=LABELS)
    write_hdf5("b.h5", **arrays)
    with pytest.raises(UserError, match=f"list.txt:2: b.h5: {message}"):
        reading("a.h5", "b.h5").forward()


def test_bad_hdf5_files():
    write_hdf5("a.h5", data=DATA, label=LABELS)
    write_hdf5("empty.h5", data=DATA[:0], label=LABELS[:0])
    Path("cut.h5").write_bytes(Path("a.h5").read_bytes()[:-9])
    for name, message in [
        ("none.h5", "none.h5: there is no such file"),
        ("list.txt", "list.txt: is not an HDF5 file"),
        ("cut.h5", "cut.h5: is damaged or cut short"),
        ("empty.h5", "its files hold no rows"),
        ("", "names no files"),
    ]:
        with pytest.raises(UserError, match=message):
            reading(name).forward()
    with pytest.raises(UserError, match=r"a.h5: is an HDF5 file, but .* a text file that lists"):
        make_net(hdf5_data("a.h5", "batch_size: 1"))
    with pytest.raises(UserError, match="takes no transform_param"):
        reading("a.h5", options="batch_size: 1 } transform_param { scale: 2")


def writing(path, bottoms="x y"):
    return layer("HDF5Output", bottoms, "", f'hdf5_output_param {{ file_name: "{path}" }}', "out")


def test_hdf5_output_adds_each_batch_and_leaves_an_old_file_until_then():
    Path("out.h5").write_text("old")
    net = make_net(inputs(x=(3, 4), y=(3,)) + writing("out.h5"))
    assert Path("out.h5").read_text() == "old"
    for rows in (slice(3), slice(3, 6)):
        net.blobs["x"].data, net.blobs["y"].data = DATA[rows], LABELS[rows]
        net.forward()
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["data"], DATA.reshape(6, 4, 1, 1))
        np.testing.assert_array_equal(file["label"], LABELS.reshape(6, 1, 1, 1))
    net.blobs["x"].reshape(3, 5)
    with pytest.raises(UserError, match="have the shape 4x1x1, not 5x1x1"):
        net.forward()


def test_hdf5_output_adds_nothing_to_the_gradient():
    def gradient(extra):
        text = "force_backward: true " + inputs(x=(3, 4), y=(3, 4)) + layer("ReLU", "x", "z")
        net = make_net(text + extra + layer("EuclideanLoss", "z y", "loss"))
        net.blobs["x"].data, net.blobs["y"].data = DATA[:3], 1
        net.forward()
        net.backward()
        return net.blobs["x"].diff

    assert gradient("").any()
    np.testing.assert_array_equal(gradient(writing("out.h5", "z y")), gradient(""))


def test_bad_hdf5_outputs():
    with pytest.raises(UserError, match=r"no/out.h5: cannot be written"):
        make_net(inputs(x=(3, 4), y=(3,)) + writing("no/out.h5"))
    with pytest.raises(UserError, match=r'differ in their rows: "x" is 3x4, "y" is 2'):
        make_net(inputs(x=(3, 4), y=(2,)) + writing("out.h5"))
    with pytest.raises(UserError, match="train_lmdb: cannot be written"):
        make_net(inputs(x=(3, 4), y=(3,)) + writing("train_lmdb")).forward()


def memory_net():
    options = "memory_data_param { batch_size: 2 channels: 1 height: 2 width: 2 }"
    net = make_net(layer("MemoryData", "", "data label", options))
    return net, net.nodes[0].layer


def test_memory_data_reads_the_programs_own_arrays_round_and_round():
    net, memory = memory_net()
    data = DATA.reshape(6, 1, 2, 2).copy()
    memory.reset(data, LABELS)
    assert batches(net, 4, "label").reshape(-1).tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    assert net.blobs["label"].shape == (2, 1, 1, 1)
    data += 100
    np.testing.assert_array_equal(batches(net, 1)[0], data[2:4])
    memory.reset(data, LABELS.reshape(6, 1, 1, 1))
    np.testing.assert_array_equal(batches(net, 1)[0], data[:2])


def test_memory_data_keeps_a_position_that_was_restored_before_its_arrays_came():
    net, memory = memory_net()
    memory.seek(5)
    memory.reset(DATA.reshape(6, 1, 2, 2), LABELS)
    assert batches(net, 1, "label").reshape(-1).tolist() == [5, 0]


def test_bad_memory_data():
    net, memory = memory_net()
    data = DATA.reshape(6, 1, 2, 2)
    with pytest.raises(UserError, match="call set_input_arrays first"):
        net.forward()
    for arrays, message in [
        ((DATA, LABELS), "6x4, but memory_data_param asks for Nx1x2x2"),
        ((data, LABELS[:4]), "expected 6 labels"),
        ((data[:5], LABELS[:5]), "not a multiple of batch_size 2"),
    ]:
        with pytest.raises(UserError, match=message):
            memory.reset(*arrays)


def test_hdf5_files_may_differ_in_axes_of_one():
    net = make_net(hdf5(np.arange(3), np.arange(3, 8).reshape(5, 1)))
    assert batches(net, 2, "label").tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
