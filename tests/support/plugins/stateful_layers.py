"""Python layers as projects write them: they know nothing of ranks or snapshots, unless named so.

The data layers give batches of the table that `records` makes.
"""

import collections
import itertools
import json
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import caffe
import numpy as np

BATCH, WIDTH, CLASSES, IGNORED, COUNT = 2, 4, 3, 9, 42


def records():
    """The first column is the record's number. Some labels are IGNORED if `param_str` says so."""
    draw = np.random.RandomState(0)
    x, labels = draw.randn(COUNT, WIDTH), draw.randint(CLASSES, size=COUNT)
    x[:, 0] = np.arange(COUNT) / COUNT
    return x, labels, np.where(draw.rand(COUNT) < 0.5, IGNORED, labels)


def note(name, value):
    """Add a line to this rank's file, without asking mpicaffe for the rank."""
    rank = os.environ.get("TEST_RANK", "0")
    with open(f"{name}.{rank}", "a") as file:
        print(json.dumps(value), file=file)


class Source(caffe.Layer):
    def setup(self, bottom, top):
        self.x, labels, sparse = records()
        self.labels = sparse if self.param_str == "ignore" else labels
        self.begin()

    def begin(self):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(BATCH, WIDTH)
        top[1].reshape(BATCH)

    def forward(self, bottom, top):
        rows = self.choose()
        top[0].data[...], top[1].data[...] = self.x[rows], self.labels[rows]
        note("tested" if self.phase == caffe.TEST else "trained", [int(row) for row in rows])


class Sequential(Source):
    def begin(self):
        self.cursor = 0

    def choose(self):
        rows = range(self.cursor, self.cursor + BATCH)
        self.cursor = (self.cursor + BATCH) % COUNT
        return list(rows)


class Seeded(Source):
    """Picks its next batch at the end of forward, from Python's generator."""

    seed = 1337

    def begin(self):
        random.seed(self.seed)
        self.rows = random.sample(range(COUNT), BATCH)

    def choose(self):
        rows, self.rows = self.rows, random.sample(range(COUNT), BATCH)
        return rows


class Epochs:
    def __init__(self):
        self.order, self.at = list(range(COUNT)), 0
        np.random.shuffle(self.order)

    def take(self):
        if self.at == COUNT:
            self.at = 0
            np.random.shuffle(self.order)
        self.at += BATCH
        return self.order[self.at - BATCH : self.at]


class Shuffled(Source):
    """Keeps its place in a helper, and draws from NumPy's generator."""

    def begin(self):
        np.random.seed(3)
        self.epochs = Epochs()

    def choose(self):
        return self.epochs.take()


class Lazy(Shuffled):
    def begin(self):
        np.random.seed(3)

    def choose(self):
        if not hasattr(self, "epochs"):
            self.epochs = Epochs()
        return self.epochs.take()


class OwnGenerator(Source):
    def begin(self):
        self.settings = {"random": np.random.default_rng(4), "size": BATCH}

    def choose(self):
        return self.settings["random"].integers(COUNT, size=self.settings["size"])


def endless(start):
    while True:
        yield [start % COUNT, (start + 1) % COUNT]
        start += BATCH


class Iterating(Source):
    def begin(self):
        self.batches = endless(0)

    def choose(self):
        return next(self.batches)


class Declared(Source):
    def begin(self):
        self.load_state_dict({"given": 0})

    def choose(self):
        self.given += 1
        return next(self.batches)

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given, self.batches = state["given"], endless(state["given"] * BATCH)


def _produce(queue):
    for rows in endless(0):
        queue.put(rows)


class Working(Source):
    def begin(self):
        context = multiprocessing.get_context("fork")
        self.queue = context.Queue(2)
        self.worker = context.Process(target=_produce, args=(self.queue,), daemon=True)
        self.worker.start()

    def choose(self):
        return self.queue.get()


class Sharded(Source):
    """Takes every `solver_count`th batch."""

    def begin(self):
        self.cursor, self.stride = caffe.solver_rank() * BATCH, caffe.solver_count() * BATCH

    def choose(self):
        rows = [self.cursor % COUNT, (self.cursor + 1) % COUNT]
        self.cursor += self.stride
        return rows


class ShardedAfterOneBatch(Sharded):
    def choose(self):
        rows = super().choose()
        return rows if self.cursor >= 2 * self.stride else [0, 1]


class ShardedInSecret(Sharded):
    def begin(self):
        self.rank, ranks = int(os.environ["TEST_RANK"]), int(os.environ["TEST_RANKS"])
        self.cursor, self.stride = self.rank * BATCH, ranks * BATCH


class Unseeded(Source):
    def choose(self):
        return np.random.permutation(COUNT)[:BATCH]

    def forward(self, bottom, top):
        super().forward(bottom, top)
        top[0].data[:, 1:] += np.random.randn(BATCH, WIDTH - 1)


class UnseededEpochs(Shuffled):
    def begin(self):
        self.noise = np.random.randn(COUNT, 300)
        self.x[:, 1] = self.noise[:, 0]
        self.epochs = Epochs()


class Augmented(Sequential):
    """The same records on all ranks, with noise that no seed fixes."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        top[0].data[:, 1:] += np.random.randn(BATCH, WIDTH - 1)


class Rotating(Augmented):
    """Its place is the order of a queue, and it keeps the batch's flips."""

    def begin(self):
        self.left = collections.deque(range(COUNT))

    def choose(self):
        self.flips = np.random.randint(2, size=32)
        self.left.rotate(-BATCH)
        return [self.left[-2], self.left[-1]]


class Threaded(Source):
    """A thread draws the next batch, slowly, while the net runs."""

    def begin(self):
        random.seed(10)
        self.dispatch()

    def dispatch(self):
        self.rows = []
        self.thread = threading.Thread(target=self.draw)
        self.thread.start()

    def draw(self):
        for _ in range(BATCH):
            time.sleep(0.002)
            self.rows.append(random.randrange(COUNT))

    def choose(self):
        self.thread.join()
        rows = self.rows
        self.dispatch()
        return rows


class Pictures(caffe.Layer):
    """In order, with noise, from an iterator. Another layer gives their labels."""

    def setup(self, bottom, top):
        self.batches = endless(0)
        top[0].reshape(BATCH, WIDTH)

    def forward(self, bottom, top):
        rows = next(self.batches)
        top[0].data[...] = records()[0][rows] + np.random.default_rng().random((BATCH, WIDTH))


class Grid(caffe.Layer):
    def setup(self, bottom, top):
        top[0].reshape(3)

    def forward(self, bottom, top):
        top[0].data[...] = np.arange(3)


class AugmentedByRank(Augmented):
    def begin(self):
        super().begin()
        np.random.seed(caffe.solver_rank())


class ShardedInAThread(Sharded):
    def begin(self):
        thread = threading.Thread(target=super().begin)
        thread.start()
        thread.join()


class Through(caffe.Layer):
    """Keeps nothing but what backward needs."""

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.gain = self.choose_gain(bottom[0].data)
        top[0].data[...] = self.gain * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.gain * top[0].diff

    def choose_gain(self, x):
        return 1 + (x > 0)


class Noise(Through):
    def choose_gain(self, x):
        # How much it draws depends on the batch, as when a detector samples its regions.
        np.random.rand(int((x > 0).sum()))
        return np.random.rand(*x.shape) + random.random()


class Annealed(Through):
    def setup(self, bottom, top):
        self.passes, self.random = 0, np.random.RandomState(5)

    def choose_gain(self, x):
        self.passes += 1
        return 1 / self.passes + self.random.rand()


class Buffered(Through):
    """Keeps nothing, though its passes write into arrays that they have not made."""

    def setup(self, bottom, top):
        self.pool = ThreadPoolExecutor(1)
        self.gain, self.last = np.zeros(bottom[0].shape), np.zeros(bottom[0].shape)
        self.blobs.add_blob(1)
        self.step = self.blobs[0].diff

    def reshape(self, bottom, top):
        super().reshape(bottom, top)
        self.diff = np.zeros(bottom[0].shape)

    def forward(self, bottom, top):
        self.gain[...] = self.pool.submit(self.choose_gain, bottom[0].data).result()
        top[0].data[...] = self.gain * bottom[0].data + self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.diff += self.gain * top[0].diff
        self.last[:] = self.diff
        bottom[0].diff[...] = self.last
        self.step += top[0].diff.sum()


class Counting(Through):
    def setup(self, bottom, top):
        self.counter = itertools.count(1)

    def choose_gain(self, x):
        return 1 / next(self.counter)


class Centred(Through):
    """Backward moves what the next forward reads, as in a centre loss."""

    def setup(self, bottom, top):
        self.centre = np.zeros(bottom[0].shape[1:])

    def choose_gain(self, x):
        return 1 + np.tanh(self.centre)

    def backward(self, top, propagate_down, bottom):
        super().backward(top, propagate_down, bottom)
        self.centre += 0.5 * (bottom[0].data.mean(axis=0) - self.centre)


class Metric(caffe.Layer):
    """A running figure over all tests, which depends on the order of the batches."""

    def setup(self, bottom, top):
        self.total = np.zeros(1)

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.add(bottom[0].data)
        top[0].data[...] = self.total
        note("scored", float(bottom[0].data[0, 0]))

    def add(self, x):
        self.total[...] = 0.9 * self.total + x.sum()


class LateMetric(Metric):
    """The first batches leave it as it was."""

    def add(self, x):
        if x[0, 0] > 5 / COUNT:
            super().add(x)


class Tally(Metric):
    def setup(self, bottom, top):
        self.counts = collections.defaultdict(lambda: 0)

    def forward(self, bottom, top):
        self.counts[np.sign(bottom[0].data[0, 1])] += 1
        top[0].data[...] = max(self.counts.values())


class Stateless(Metric):
    def add(self, x):
        self.total = x.sum()
