"""What every source promises: sharding, shuffling and exact resume."""

import os
import threading
import time
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpicaffe.data.image_source import ImageSource
from mpicaffe.data.sampler import Order
from mpicaffe.data.workers import Workers
from mpicaffe.errors import UserError
from tests.support.cases import layer, learned
from tests.support.data_cases import database, hdf5_data, image_data, window_data
from tests.support.data_files import (
    HAS_PLYVEL,
    batches,
    encoded_datum,
    noise,
    skip_without_plyvel,
    write_hdf5,
    write_image_list,
    write_leveldb,
    write_video,
)
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net, make_solver, write_job
from tests.support.processes import failure, run
from tests.support.results import assert_close, saved

COUNT = 23
IMAGES = noise(COUNT, 8, 10, 3)
PLANES = IMAGES.transpose(0, 3, 1, 2)
CROP = "crop_size: 5 mirror: true "
LOOKS = "color_jitter_param { contrast: 0.4 hue: 0.2 } erasing_param {} std_value: [2, 3, 4] "
SHUFFLED = "batch_size: N shuffle: true"
VIDEO = (
    'video_data_param { video_type: VIDEO video_file: "video.avi" } data_param { batch_size: N }'
)
SOURCES = {
    "lmdb": database("lmdb", SHUFFLED, CROP),
    "leveldb": database("leveldb", SHUFFLED, CROP),
    "encoded": database("encoded", SHUFFLED, CROP + "random_aspect_ratio_param {}"),
    "stretched": database("lmdb", SHUFFLED, CROP + "vertical_stretch_lower: 0.6"),
    "padded": database("lmdb", SHUFFLED, CROP + LOOKS + "crop_pad: 2"),
    "resized": database("encoded", SHUFFLED, CROP + LOOKS + "resized_crop_param {}"),
    "images": image_data("list.txt", SHUFFLED + " rand_skip: 9", CROP),
    "hdf5": hdf5_data("hdf5.txt", SHUFFLED),
    "hdf5_in_order": hdf5_data("hdf5.txt", "batch_size: N"),
    "video": layer("VideoData", "", "data label", f"{VIDEO} transform_param {{ {CROP} }}"),
    "windows": window_data("windows.txt", "batch_size: N fg_fraction: 1", CROP),
    "memory": layer(
        "MemoryData",
        "",
        "data label",
        "memory_data_param { batch_size: N channels: 3 height: 8 width: 10 }",
    ),
}
every_source = pytest.mark.parametrize("name", SOURCES)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(COUNT)
    write_lmdb("lmdb", map(datum, PLANES, labels))
    write_lmdb("encoded", map(encoded_datum, IMAGES, labels))
    if HAS_PLYVEL:
        write_leveldb("leveldb", map(datum, PLANES, labels))
    write_image_list("list.txt", IMAGES)
    storage = [None, {"compression": "gzip"}, {"chunks": True}]
    for number, rows in enumerate(np.split(labels, [9, 12])):
        write_hdf5(f"{number}.h5", storage[number], data=PLANES[rows], label=rows)
    Path("hdf5.txt").write_text("0.h5\n1.h5\n2.h5\n")
    write_video("video.avi", IMAGES)
    windows = (f"# {i}\n{i}.png\n3 8 10\n1\n{i + 1} 1 1 1 7 6\n" for i in range(COUNT))
    Path("windows.txt").write_text("".join(windows))


def build(name, batch_size, **options):
    skip_without_plyvel(name)
    net = make_net(SOURCES[name].replace(": N", f": {batch_size}"), **options)
    if name == "memory":
        net.nodes[0].layer.reset(np.tile(PLANES, (12, 1, 1, 1)), np.arange(12 * COUNT))
    return net


def job(name, ranks):
    return [build(name, 12 // ranks, rank=rank, ranks=ranks) for rank in range(ranks)]


def global_batches(nets, count):
    return np.concatenate([batches(net, count) for net in nets], axis=1)


@every_source
def test_the_ranks_batches_make_up_the_batch_of_one_process(name):
    whole = global_batches(job(name, 1), 5)
    assert len(np.unique(whole.reshape(60, -1), axis=0)) >= COUNT
    np.testing.assert_array_equal(global_batches(job(name, 3), 5), whole)


@every_source
def test_a_resume_on_other_ranks_is_exact(name):
    first = job(name, 2)
    global_batches(first, 3)
    position = first[0].position()
    assert position.records == {"data": 36}
    resumed = job(name, 3)
    for net in resumed:
        net.seek(position, seed=1)
    np.testing.assert_array_equal(global_batches(resumed, 3), global_batches(first, 3))


@every_source
def test_setup_starts_no_thread(name):
    before = set(threading.enumerate())
    net = build(name, 2)
    assert set(threading.enumerate()) <= before
    assert len(net.data_layers["data"].source) == (12 * COUNT if name == "memory" else COUNT)


@pytest.mark.parametrize("name", ["encoded", "stretched", "resized", "images", "windows"])
def test_a_pool_changes_no_result(name, monkeypatch):
    alone = batches(build(name, 6), 12)
    monkeypatch.setattr(Workers, "MIN_SECONDS_PER_RECORD", 0)
    monkeypatch.setattr(Workers, "is_late", property(lambda _: True, lambda *_: None), False)
    before = set(threading.enumerate())
    net = build(name, 6, threads=3)
    np.testing.assert_array_equal(batches(net, 12), alone)
    pool = [thread for thread in set(threading.enumerate()) - before if "decode" in thread.name]
    assert 1 <= len(pool) <= 3
    net.seek(net.position(), seed=1)
    for thread in pool:
        thread.join(60)
        assert not thread.is_alive()


def test_a_net_that_waits_gets_the_pool(monkeypatch):
    threads, read = set(), ImageSource.read

    def slow_read(source, index):
        threads.add(threading.current_thread().name.partition("_")[0])
        time.sleep(0.01)
        return read(source, index)

    net = build("images", 4, threads=2)
    monkeypatch.setattr(ImageSource, "read", slow_read)
    for _ in range(500):
        if "decode" not in threads:
            net.forward()
    assert threads == {"prefetch", "decode"}


def test_a_pool_reports_the_earliest_bad_record():
    def work(items):
        time.sleep(0.05 * (3 in items))
        for item in set(items) & {3, 7}:
            raise UserError(item)

    workers = Workers(4)
    workers.is_late = True
    workers.run(lambda _: time.sleep(0.01), range(1))
    with closing(workers), pytest.raises(UserError, match="3"):
        workers.run(work, range(8))


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 2**64 - 1))
def test_each_epoch_holds_every_record_once(length, batch_size, key):
    order, starts = Order(key), range(0, 3 * length, batch_size)
    indices = [
        i for start in starts for i in order.indices(range(start, start + batch_size), length)
    ]
    epochs = np.reshape(indices[: 3 * length], (3, length))
    assert (np.sort(epochs) == np.arange(length)).all()
    assert length < 20 or len(np.unique(epochs, axis=0)) == 3


def test_the_order_never_changes_between_releases():
    assert Order(1).indices(range(10), 5) == [4, 2, 0, 1, 3, 2, 3, 1, 4, 0]


def test_shuffled_sources_of_equal_length_stay_in_step():
    text = (
        database("lmdb", SHUFFLED, tops="record record_label")
        + image_data("list.txt", SHUFFLED, tops="image image_label")
        + hdf5_data("hdf5.txt", SHUFFLED)
    )
    net, order = make_net(text.replace(": N", ": 5")), []
    for _ in range(10):
        net.forward()
        labels = net.blobs["label"].data.astype(int)
        order += labels.tolist()
        for name in ("record", "image", "data"):
            np.testing.assert_array_equal(net.blobs[name].data, PLANES[labels])
        for name in ("record_label", "image_label"):
            np.testing.assert_array_equal(net.blobs[name].data, labels)
    assert sorted(order[:COUNT]) == list(range(COUNT)) != order[:COUNT] != order[COUNT : 2 * COUNT]


def test_the_seed_chooses_the_order_and_the_skip():
    def first_labels(options):
        net = make_net(image_data("list.txt", f"batch_size: 2 {options}"))
        start = net.position()
        for seed in range(30):
            net.seek(start, seed)
            yield tuple(batches(net, 1, "label")[0])

    assert set(first_labels("rand_skip: 3")) == {(0, 1), (1, 2), (2, 3)}
    assert len(set(first_labels("shuffle: true"))) > 20


def training_net(ranks):
    text = (
        image_data("list.txt", SHUFFLED, CROP + "scale: 0.004", "image class")
        + hdf5_data("hdf5.txt", SHUFFLED, "label")
        + database("leveldb" if HAS_PLYVEL else "lmdb", SHUFFLED, tops="record")
        + learned("InnerProduct", "image", "scores", COUNT)
        + layer("SoftmaxWithLoss", "scores label", "loss")
        + layer("HDF5Output", "record class", "", 'hdf5_output_param { file_name: "o.h5" }', "out")
    )
    return text.replace(": N", f": {12 // ranks}")


SOLVER = (
    'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 momentum: 0.9 random_seed: 3 '
    "max_iter: 6 snapshot: 3 solver_mode: CPU"
)


def test_real_ranks_train_and_resume_as_one_process_does():
    write_job(SOLVER, training_net(1))
    make_solver(SOLVER, seed=3).solve()
    expected = saved("solver_iter_6.caffemodel.h5")
    with h5py.File("o.h5") as file:
        order = file["label"][:].reshape(6, 12)
    os.remove("solver_iter_6.caffemodel.h5")
    write_job(SOLVER, training_net(2))
    run("train", "solver.prototxt", "--snapshot=solver_iter_3.solverstate.h5", ranks=2)
    for key, array in saved("solver_iter_6.caffemodel.h5").items():
        assert_close(array, expected[key], 1e-5)
    with h5py.File("o.h5") as file:
        np.testing.assert_array_equal(file["label"][:].reshape(6, 12), order)
        np.testing.assert_array_equal(file["data"], PLANES[order.ravel().astype(int)])


def test_an_image_that_one_rank_cannot_read_ends_the_job_with_one_message():
    Path("7.png").write_text("<html>")
    write_job(SOLVER, training_net(2))
    message = failure("train", "solver.prototxt", ranks=2)
    assert "list.txt:8: 7.png: is not a readable image" in message
