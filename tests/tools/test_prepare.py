"""The commands that make databases."""

import gzip
import json
import math
import os
import resource
import shutil
import signal
import tracemalloc
from contextlib import suppress
from pathlib import Path
from threading import get_ident

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import decode_datum
from mpicaffe.data.images import read_image
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema, snapshot_files
from mpicaffe.net.weights import import_weights
from mpicaffe.tools import workers
from mpicaffe.tools.database_writer import new_database
from mpicaffe.tools.output import new_file, new_folder
from tests.support import cases, tool_cases
from tests.support.data_cases import database
from tests.support.data_files import (
    HAS_PLYVEL,
    batches,
    noise,
    skip_without_plyvel,
    write_image_list,
)
from tests.support.databases import datum, sample_records, write_lmdb
from tests.support.mistakes import complaints
from tests.support.nets import make_net
from tests.support.paths import FIXTURES
from tests.support.processes import PYTHON, command, execute, failure, run, started
from tests.support.results import assert_close
from tests.support.tool_cases import call, digest, write_image

CAFFES = json.loads((FIXTURES / "tools.json").read_text())


@pytest.fixture(autouse=True)
def pixels(folder):
    return tool_cases.write_inputs()


def records(path):
    return {key: decode_datum(value, "") for key, value in open_database(path).items()}


def hidden_files():
    return [name for name in os.listdir() if name.startswith(".")]


@pytest.mark.parametrize("name", tool_cases.COMMANDS)
def test_the_database_has_the_bytes_of_caffes(name):
    skip_without_plyvel(name)
    call(*tool_cases.COMMANDS[name].split())
    assert digest("out") == CAFFES[name]
    assert open_database("out").backend == ("LEVELDB" if name == "leveldb" else "LMDB")


@pytest.mark.parametrize("threshold", [0, math.inf], ids=["threads", "processes"])
def test_workers_keep_the_order_and_pass_errors_on(threshold, monkeypatch):
    monkeypatch.setattr(workers, "_THREAD_SECONDS", threshold)
    found = list(workers.map_in_order(lambda i: (i, os.getpid(), get_ident()), range(999), 3))
    assert [item[0] for item in found] == list(range(999))
    assert len({item[1:] for item in found}) > 1
    assert len({item[1] for item in found}) == (4 if threshold else 1)
    with pytest.raises(ZeroDivisionError):
        list(workers.map_in_order(lambda i: 1 / (i - 500), range(10**9), 3))


def test_a_worker_that_dies_is_noticed(monkeypatch):
    monkeypatch.setattr(workers, "_THREAD_SECONDS", math.inf)
    with pytest.raises(UserError, match="a worker process has died"):
        list(workers.map_in_order(lambda i: i == 500 and os._exit(1), range(999), 2))


def test_a_worker_that_is_killed_while_it_writes_is_noticed(monkeypatch):
    monkeypatch.setattr(workers, "_THREAD_SECONDS", math.inf)
    results = workers.map_in_order(lambda i: (os.getpid(), bytes(1 << 17)), range(999), 2)
    os.kill(next(pid for pid, _ in results if pid != os.getpid()), signal.SIGKILL)
    with pytest.raises(UserError, match="a worker process has died"):
        list(results)


def test_workers_give_the_same_database_and_the_root_needs_no_slash():
    Path("list.txt").write_text(Path("list.txt").read_text() * 30)
    for count in (1, 3):
        call("convert_imageset", f"--workers={count}", "images", "list.txt", f"out{count}")
    assert digest("out1") == digest("out3") and len(open_database("out3")) == 360


def test_folders_become_shuffled_classes_with_names(pixels, logged):
    for clutter in ("images/.git/a.png", "images/ant/.DS_Store", "images/bee/notes.txt"):
        Path(clutter).parent.mkdir(exist_ok=True)
        Path(clutter).touch()
    os.renames("images/cat/no 02.bmp", "images/cat/é/no 02.BMP")
    os.symlink("..", "images/cat/é/loop")
    call("convert_imageset", "images", "out")
    found = records("out")
    assert len(found) == len(pixels) and "1 file(s), such as images/bee/notes.txt" in logged.text
    for key, (image, label) in found.items():
        index = int(key[-6:-4])
        assert label == index % 3 and (image == pixels[index].transpose(2, 0, 1)).all()
    assert Path("out/classes.txt").read_text() == "ant\nbee\ncat\n"
    labels = [record.label for record in found.values()]
    assert labels != sorted(labels)
    for name, flag in (("again", "--seed=0"), ("other", "--seed=1"), ("sorted", "--noshuffle")):
        call("convert_imageset", "images", name, flag)
    assert digest("out") == digest("again") != digest("other")
    assert [record.label for record in records("sorted").values()] == sorted(labels)


def test_a_test_set_that_lacks_a_class_keeps_the_training_sets_labels():
    call("convert_imageset", "images", "train")
    shutil.rmtree("images/ant")
    call("convert_imageset", "images", "test", "--classes=train")
    assert {record.label for record in records("test").values()} == {1, 2}
    os.rename("images/bee", "images/bees")
    with pytest.raises(UserError, match=r'bees: is not one of the given classes.*mean "bee"'):
        call("convert_imageset", "images", "other", "--classes=train/classes.txt")


def test_numbered_folders_keep_their_numbers_order():
    for name, number in (("ant", 10), ("bee", 2), ("cat", 1)):
        os.rename(f"images/{name}", f"images/{number}")
    call("convert_imageset", "images", "out")
    assert Path("out/classes.txt").read_text().split() == ["1", "2", "10"]


def test_an_unreadable_image_stops_the_work_or_is_left_out(logged):
    Path("images/bee/no 10.bmp").write_text("<html>")
    words = ["convert_imageset", "images/", "list.txt", "out"]
    with pytest.raises(UserError, match=r"list.txt:11: images/bee/no 10.bmp: is not a readable"):
        call(*words)
    assert not os.path.exists("out") and not hidden_files()
    call(*words, "--skip_unreadable")
    assert [int(key[:8]) for key in records("out")] == [*range(10), 11]
    assert "1 of the 12 images were left out" in logged.text


def test_images_of_two_sizes_get_a_warning_or_an_error(pixels, logged):
    write_image("images/ant/no 03.bmp", pixels[0].transpose(1, 0, 2))
    words = ["convert_imageset", "images/", "list.txt", "out"]
    with pytest.raises(UserError, match=r"no 03.bmp is 3x10x8, but ant/no 00.bmp is 3x8x10"):
        call(*words, "--check_size")
    call(*words)
    assert "needs crop_size" in logged.text
    with pytest.raises(UserError, match=r"record '00000003_ant/no 03.bmp': has the shape 3x10x8"):
        call("compute_image_mean", "out", "mean")
    assert not os.path.exists("mean") and not hidden_files()


def test_only_a_database_is_replaced_and_only_on_request_and_success():
    before = digest("train_lmdb")
    with pytest.raises(UserError, match="train_lmdb: exists; --overwrite"):
        call("convert_imageset", "images", "train_lmdb")
    for precious in ("images", "list.txt", "."):
        with pytest.raises(UserError, match="exists and is not a database"):
            call("convert_imageset", "images", precious, "--overwrite")
    with pytest.raises(UserError, match="cannot be read"):
        call("convert_imageset", "nowhere/", "list.txt", "train_lmdb", "--overwrite")
    assert digest("train_lmdb") == before
    call("convert_imageset", "images/", "list.txt", "train_lmdb/", "--overwrite")
    assert digest("train_lmdb") == CAFFES["plain"] and not hidden_files()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert_imageset images", "needs ROOT LIST DATABASE, or FOLDER DATABASE"),
        ("convert_imageset images/ant out", "images/ant: has no folder for each class"),
        ("convert_imageset nowhere out", "nowhere: cannot be read: No such file"),
        ("convert_imageset images out --encode_type=doc", '"doc" is no image format'),
        ("convert_imageset images list.txt/out", "list.txt/out: cannot be written: Not a dir"),
        ("convert_imageset no/ list.txt out --skip_unreadable", "none of its images can be read"),
        (
            "convert_mnist_data labels.idx images.idx out",
            "labels.idx: is not an IDX file of images",
        ),
        ("convert_cifar_data images out lmdb", "data_batch_1.bin: cannot be read"),
        ("compute_image_mean train_lmdb list.txt", "list.txt: exists; --overwrite"),
        ("compute_image_mean images", "images: is not a database"),
        ("inspect list.txt", "list.txt: is not a Caffe weights or solver state file"),
        ("inspect nothing", "nothing: cannot be read"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(UserError, match=message):
        call(*line.split())
    assert not os.path.exists("out") and not hidden_files()


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_a_disk_that_fills_up_leaves_nothing(backend):
    skip_without_plyvel(backend)
    Path("list.txt").write_text(Path("list.txt").read_text() * 10)
    words = ["images/", "list.txt", "out", "--resize_height=99", "--resize_width=99"]
    limit = resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)
    without_mpi = os.environ | {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}  # it has large files too
    message = failure(
        "convert_imageset",
        *words,
        "--backend",
        backend,
        env=without_mpi,
        preexec_fn=lambda: resource.setrlimit(*limit),
    )
    assert message.startswith("out: cannot be written: ")
    assert not os.path.exists("out") and not hidden_files()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(number):
    Path("list.txt").write_text("ant/no 00.bmp 0\n" * 100_000)
    argv = command("convert_imageset", "images/", "list.txt", "out", "--workers=2")
    with started(argv, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        next(line for line in process.stdout if "A total of" in line)
        assert hidden_files()
        process.send_signal(number)
        assert process.wait(200) == 130
    assert not os.path.exists("out") and not hidden_files()


@pytest.mark.parametrize("hook", ["before", "after_in_parent"])
def test_an_interruption_while_the_workers_start_is_not_lost(hook):
    Path("list.txt").write_text("ant/no 00.bmp 0\n" * 1000)
    script = f"""
import os, runpy, signal
from mpicaffe.tools import workers
workers._THREAD_SECONDS = 60  # processes, however busy this machine is
signal.signal(signal.SIGINT, signal.default_int_handler)
os.register_at_fork({hook}=lambda: signal.raise_signal(signal.SIGINT))
runpy.run_module("mpicaffe", run_name="__main__")
"""
    words = ["convert_imageset", "images/", "list.txt", "out", "--workers=2"]
    log = execute([PYTHON, "-c", script, *words], status=130)
    assert "Traceback" not in log and not os.path.exists("out") and not hidden_files()


@pytest.mark.parametrize("new", [new_folder, lambda path: new_file(path, overwrite=False)])
def test_an_interruption_that_a_library_swallows_still_counts(new):
    previous = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(KeyboardInterrupt), new("out"), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    assert signal.signal(signal.SIGTERM, previous) == signal.SIG_DFL
    assert not os.path.exists("out") and not hidden_files()


def test_ranks_convert_once():
    log = run("convert_imageset", "images/", "list.txt", "out", ranks=2)
    assert log.count("Wrote 12 records") == 1 and digest("out") == CAFFES["plain"]


def test_memory_does_not_grow_with_the_database():
    tracemalloc.start()
    with new_database("out", "lmdb", overwrite=False) as writer:
        for index in range(600):
            writer.put(b"%08d" % index, datum(np.full((3, 200, 200), 255, np.uint8)))
    call("compute_image_mean", "out", "mean")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < os.path.getsize("out/data.mdb") / 5
    assert (binaryproto.read_blob("mean") == 255).all()


def test_idx_files_may_be_gzipped_and_must_be_whole():
    content = Path("images.idx").read_bytes()
    Path("zipped.gz").write_bytes(gzip.compress(content))
    call("convert_mnist_data", "zipped", "labels.idx", "out")
    assert digest("out") == CAFFES["mnist"]
    for damaged in (
        content[:-1],
        gzip.compress(content)[:-9],
        gzip.compress(content)[:-8] + bytes(8),
    ):
        Path("damaged").write_bytes(damaged)
        with pytest.raises(UserError, match=r"damaged: is (damaged or )?cut short"):
            call("convert_mnist_data", "damaged", "labels.idx", "other")
    assert not os.path.exists("other")


def test_cifar():
    batches = tool_cases.write_cifar(3)
    call("convert_cifar_data", "cifar", "out", "lmdb")
    for part, expected in (("train", batches[:5].reshape(15, -1)), ("test", batches[5])):
        found = records(f"out/cifar10_{part}_lmdb")
        assert list(found) == [b"%05d" % index for index in range(len(expected))]
        for (image, label), row in zip(found.values(), expected, strict=True):
            assert label == row[0] and (image == row[1:].reshape(3, 32, 32)).all()


def test_the_mean_of_bytes_floats_and_encoded_images(pixels, logged):
    planes = pixels.transpose(0, 3, 1, 2)
    write_lmdb("floats", map(datum, planes.astype(np.float32)))
    backend = "leveldb" if HAS_PLYVEL else "lmdb"
    call("convert_imageset", "images", "encoded", "--encode_type=png", f"--backend={backend}")
    for source, images in (
        ("train_lmdb", sample_records()[0]),
        ("floats", planes),
        ("encoded", planes),
    ):
        call("compute_image_mean", source, "mean.binaryproto")
        blob = schema.BlobProto.FromString(Path("mean.binaryproto").read_bytes())
        mean = np.reshape(blob.data, (blob.num, blob.channels, blob.height, blob.width))
        assert_close(mean[0], images.mean(axis=0), 1e-7)
        assert f"mean_value channel [1]: {images[:, 1].mean():g}" in logged.text
        assert f"std_value channel [1]: {images[:, 1].std():.4g}" in logged.text
    assert logged.text.count("Replaced mean.binaryproto") == 2


def test_extract_features_stores_inner_blobs():
    weights = FIXTURES / "start.caffemodel"
    Path("net.prototxt").write_text(cases.training_net(4))
    call("extract_features", weights, "net.prototxt", "pool,wide", "a,b", 2, "lmdb", "CPU")
    net = make_net(cases.training_net(4), "reference", phase=schema.TEST)
    import_weights(net.nodes, snapshot_files.read_weights(str(weights)))
    net.forward()
    net.forward()
    for path, blob, shape in (("a", "pool", (4, 3, 3)), ("b", "wide", (6, 1, 1))):
        found = records(path)
        assert list(found) == [b"%010d" % index for index in range(14)]
        last_batch = [record.pixels for record in found.values()][7:]
        assert_close(last_batch, net.blobs[blob].data.reshape(7, *shape))
    with pytest.raises(UserError, match=r'has no blob "poool" .did you mean "pool"'):
        call("extract_features", weights, "net.prototxt", "poool", "c", 2, "lmdb")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_mutated_idx_file_gives_a_database_or_a_clear_error(zipped):
    sound = Path("images.idx").read_bytes()
    sound = gzip.compress(sound, mtime=0) if zipped else sound

    def convert(content):
        Path("mutated").write_bytes(content)
        call("convert_mnist_data", "mutated", "labels.idx", "out")
        assert len(records("out")) == tool_cases.IMAGE_COUNT
        shutil.rmtree("out")

    @settings(max_examples=30)
    @given(st.integers(0, 40), st.binary(min_size=1, max_size=4))
    def try_mutations(place, change):
        try:
            convert(sound[:place] + change + sound[place + len(change) :])
        except UserError as error:
            assert str(error).startswith("mutated") and not os.path.exists("out")

    convert(sound)
    try_mutations()


@pytest.mark.usefixtures("folder")
def test_gray_is_honoured_for_encoded_files():
    write_image_list("list.txt", [noise(4, 4, 3), noise(4, 4)])
    assert complaints("convert_imageset", "./", "list.txt", "db", "--gray", "--encoded") == (0, "")
    expected = [read_image(f"{index}.png", color=False).transpose(2, 0, 1) for index in (0, 1)]
    np.testing.assert_array_equal(
        batches(make_net(database("db", "batch_size: 2")), 1)[0], expected
    )
