"""Building nets, databases and jobs for tests. As a script: write the database into a folder."""

import functools
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cases
import lmdb
import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import legacy, prototxt, schema, snapshot_files
from mpicaffe.net import Net
from mpicaffe.solvers import create_solver

TESTS = Path(__file__).resolve().parent
FIXTURES = TESTS / "fixtures"
CORPUS = TESTS.parent.parent / "shared" / "corpus"  # other people's models, which may be absent
ENGINES = ("reference", "tuned", "portable")
PYTHON = sys.executable


@functools.cache
def engine(name="tuned", dtype="float32", threads=1):
    return create_engine(name, dtype, threads)


def make_net(
    text,
    name="tuned",
    dtype="float32",
    phase=schema.TRAIN,
    rank=0,
    ranks=1,
    threads=1,
    keep_blobs=True,
    **options,
):
    param = text_format.Parse(text, schema.NetParameter())
    legacy.upgrade_net(param)
    param.state.phase = phase
    return Net(param, Context(engine(name, dtype, threads), 1, rank, ranks, keep_blobs), **options)


def make_solver(text, net=None, name="tuned", dtype="float32", seed=1):
    """Writes its files into the working directory."""
    write_job(text, net)
    param, context = prototxt.read_solver("solver.prototxt"), Context(engine(name, dtype), seed)
    return create_solver(param, context, origin="solver.prototxt")


def write_job(solver, net=None):
    Path("solver.prototxt").write_text(solver)
    if net:
        Path("net.prototxt").write_text(net)


def parameters(net):
    return {
        f"{node.name}/{i}": blob for node in net.nodes for i, blob in enumerate(node.layer.blobs)
    }


def saved(path):
    layers = snapshot_files.read_weights(str(path)).layers
    return {f"{layer.name}/{i}": array for layer in layers for i, array in layer.blobs.items()}


def recorded(file, prefix=""):
    with np.load(FIXTURES / file) as arrays:
        return {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}


def assert_close(actual, expected, tolerance=1e-4, what=""):
    """Relative to the array's largest value."""
    assert np.shape(actual) == np.shape(expected), what
    scale = max(np.abs(expected).max(initial=0), 1e-3)
    np.testing.assert_allclose(
        actual, expected, 0, tolerance * scale, equal_nan=False, err_msg=what
    )


def assert_same_bits(actual, expected):
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        assert actual[key].tobytes() == array.tobytes(), key


def sample_records():
    random = np.random.RandomState(0)
    pixels = random.randint(256, size=(cases.RECORD_COUNT, *cases.RECORD_SHAPE)).astype(np.uint8)
    return pixels, random.randint(3, size=cases.RECORD_COUNT)


def datum(pixels, label=0):
    channels, height, width = pixels.shape
    record = schema.Datum(channels=channels, height=height, width=width, label=int(label))
    if pixels.dtype == np.uint8:
        record.data = pixels.tobytes()
    else:
        record.float_data.extend(pixels.ravel().tolist())
    return record.SerializeToString()


def write_lmdb(path, values):
    with (
        lmdb.open(str(path), map_size=1 << 28, lib_version=0) as environment,
        environment.begin(write=True) as transaction,
    ):
        for index, value in enumerate(values):
            transaction.put(b"%08d" % index, value)


def write_sample_database(folder):
    write_lmdb(Path(folder, "train_lmdb"), map(datum, *sample_records()))


def launcher(ranks):
    mpirun = shutil.which("mpirun", path=f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}")
    assert mpirun, "the tests need an MPI: pip install '.[mpich]'"
    return [mpirun, "-np", str(ranks)]


def command(*arguments, ranks=1):
    return [*(launcher(ranks) if ranks > 1 else []), PYTHON, "-m", "mpicaffe", *map(str, arguments)]


@contextmanager
def started(argv, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def execute(argv, status=0, **options):
    """The output of a program, which must end with `status`, or fail if that is None."""
    with started(argv, **options) as process:
        output, _ = process.communicate(timeout=400)
    assert process.returncode != 0 if status is None else process.returncode == status, output
    return output


def run(*arguments, ranks=1, status=0, **options):
    return execute(command(*arguments, ranks=ranks), status, **options)


def failure(*arguments, ranks=1, **options):
    """The one message of a job that must fail as a user's mistake."""
    output = run(*arguments, ranks=ranks, status=1, **options)
    (message,) = [line for line in output.splitlines() if re.match(r"E\d{4} ", line)]
    assert "Traceback" not in output
    return message.partition("] ")[2]


def slow(*values):
    """Test parameters that only `make test-slow` runs."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def messages(log):
    return [line.partition("] ")[2] for line in log.splitlines()]


if __name__ == "__main__":
    write_sample_database(sys.argv[1])
