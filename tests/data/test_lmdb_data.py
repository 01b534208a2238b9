import gc
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpicaffe.core.trace import Trace
from mpicaffe.data.batch import Batch
from mpicaffe.data.prefetch import Prefetcher
from mpicaffe.data.sampler import Sampler
from mpicaffe.data.workers import Workers
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from tests.support import cases, nets
from tests.support.cases import data_layer
from tests.support.data_files import batches
from tests.support.databases import datum, sample_records, write_lmdb
from tests.support.nets import make_net
from tests.support.paths import FIXTURES
from tests.support.results import assert_close, recorded

pytestmark = pytest.mark.usefixtures("folder")
both_engines = pytest.mark.parametrize("engine", ["reference", "tuned"])
AUGMENTED = "crop_size: 5 mirror: true"


@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 9), st.integers(0, 99))
def test_shards_are_disjoint_and_complete(ranks, batch_size, round_size, origin):
    positions = []
    for rank in range(ranks):
        slots = range(rank, round_size, ranks)
        sampler = Sampler(origin, batch_size, round_size, slots)
        positions += [p for batch in range(3 * len(slots)) for p in sampler.positions(batch)]
    assert sorted(positions) == list(range(origin, origin + 3 * round_size * batch_size))


def test_records_come_in_order_and_wrap_round():
    pixels, labels = sample_records()
    text = data_layer(30, transform="")
    order = np.arange(90).reshape(3, 30) % cases.RECORD_COUNT
    np.testing.assert_array_equal(batches(make_net(text), 3), pixels[order])
    np.testing.assert_array_equal(batches(make_net(text), 3, "label"), labels[order])


def test_the_ranks_batches_make_up_the_batch_of_one_process():
    whole = batches(make_net(data_layer(12, transform=AUGMENTED)), 6)
    nets = [make_net(data_layer(4, transform=AUGMENTED), rank=rank, ranks=3) for rank in range(3)]
    np.testing.assert_array_equal(np.concatenate([batches(net, 6) for net in nets], axis=1), whole)


@both_engines
@pytest.mark.parametrize("name", cases.TRANSFORM_CASES)
def test_transforms_match_caffe(name, engine):
    shutil.copy(FIXTURES / "mean.binaryproto", ".")
    net = make_net(data_layer(3, transform=cases.TRANSFORM_CASES[name]), engine, phase=schema.TEST)
    assert_close(batches(net, 1)[0], recorded("transforms.npz")[name], 1e-6)


@both_engines
def test_training_crops_and_mirrors_cover_every_choice(engine):
    shutil.copy(FIXTURES / "mean.binaryproto", ".")
    options = 'crop_size: 6 mirror: true mean_file: "mean.binaryproto"'
    centred = sample_records()[0] - binaryproto.read_blob("mean.binaryproto")
    choices = [(row, column, step) for row in range(3) for column in range(3) for step in (1, -1)]
    seen = set()
    for batch in batches(make_net(data_layer(50, transform=options), engine), 4):
        for image, record in zip(batch, centred, strict=True):
            (choice,) = [
                (row, column, step)
                for row, column, step in choices
                if np.allclose(image, record[:, row : row + 6, column : column + 6][..., ::step])
            ]
            seen.add(choice)
    assert len(seen) == len(choices)


def test_float_records_and_records_of_several_sizes():
    images = [np.full((1, size, size), size / 2, np.float32) for size in (3, 5)]
    write_lmdb("sizes", map(datum, images))
    net = make_net(data_layer(2, source="sizes", transform="crop_size: 3"))
    assert batches(net, 1)[0, :, 0, 0, 0].tolist() == [1.5, 2.5]
    net = make_net(data_layer(1, source="sizes", transform="") + cases.layer("ReLU", "data", "y"))
    for image in images:
        np.testing.assert_array_equal(batches(net, 1, "y")[0, 0], image)


def test_the_position_is_what_was_consumed_not_what_was_prefetched():
    net = make_net(data_layer(4, transform=AUGMENTED), rank=1, ranks=2)
    batches(net, 3)
    position = net.position()
    assert position.records == {"data": 24}
    expected = batches(net, 2)
    net.seek(position, seed=1)
    np.testing.assert_array_equal(batches(net, 2), expected)


def test_the_prefetch_thread_fills_a_fixed_set_of_batches_ahead():
    filled, ahead = [], threading.Semaphore(0)

    def fill(batch, number):
        filled.append((id(batch), number, threading.current_thread().name))
        ahead.release()

    prefetcher = Prefetcher(fill, [Batch(nets.engine()) for _ in range(3)], Workers(), Trace())
    assert all(ahead.acquire(timeout=30) for _ in range(3))
    for _ in range(7):
        with prefetcher.next_batch():
            pass
    assert all(ahead.acquire(timeout=30) for _ in range(7))
    prefetcher.close()
    identities, numbers, threads = zip(*filled, strict=True)
    assert (len(set(identities)), numbers, set(threads)) == (3, tuple(range(10)), {"prefetch"})


def test_dropping_a_net_ends_its_thread():
    before = set(threading.enumerate())
    net = make_net(data_layer(4))
    net.forward()
    (thread,) = set(threading.enumerate()) - before
    del net
    gc.collect()
    assert not thread.is_alive()


def test_reading_leaves_no_lock_file_and_needs_no_backend(logged):
    os.remove("train_lmdb/lock.mdb")
    make_net(data_layer(4).replace("backend: LMDB", "rand_skip: 3")).forward()
    assert os.listdir("train_lmdb") == ["data.mdb"]
    assert "is an LMDB" in logged.text and "rand_skip is ignored" in logged.text


GOOD = datum(np.zeros((2, 8, 8), np.uint8))


@pytest.mark.parametrize(
    ("records", "transform", "message"),
    [
        ([], "", "bad: is empty"),
        ([GOOD, b"\xff\xff"], "", "bad: record '00000001': is not a Datum"),
        (
            [GOOD, schema.Datum(channels=1, height=2, width=2, data=b"x").SerializeToString()],
            "",
            "1x2x2 but holds 1",
        ),
        ([schema.Datum(encoded=True).SerializeToString()], "", "not a readable image"),
        ([GOOD, datum(np.zeros((2, 8, 9), np.uint8))], "", "00000001.*2x8x9.*starts with 2x8x8"),
        ([GOOD], "crop_size: 9", "2x8x8, which is smaller than the crop of 9x9"),
        ([GOOD], "mean_value: [1, 2, 3]", "3 mean_value entries"),
        ([GOOD], 'mean_file: "none"', "none: cannot be read"),
        (
            [datum(np.zeros((2, 9, 9), np.uint8))],
            f'mean_file: "{FIXTURES}/mean.binaryproto"',
            "mean file .* has 2x8x8",
        ),
    ],
)
def test_bad_data(records, transform, message):
    write_lmdb("bad", records)
    with pytest.raises(UserError, match=f'layer "data" .*{message}'):
        make_net(data_layer(2, source="bad", transform=transform)).forward()


def test_bad_databases():
    file = Path("train_lmdb/data.mdb")
    for content, message in (
        (file.read_bytes()[:-4096], "is cut short"),
        (b"x" * 9999, "cannot be opened"),
    ):
        file.write_bytes(content)
        with pytest.raises(UserError, match=f"train_lmdb: {message}"):
            make_net(data_layer(2))
    with pytest.raises(UserError, match="nowhere: there is no such database"):
        make_net(data_layer(2, source="nowhere"))
