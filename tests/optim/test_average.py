"""Who gets the moving average of the weights, and what becomes of it on a resume."""

import h5py
import numpy as np
import pytest

import mpicaffe as caffe
from mpicaffe.engines.operations import AverageSpec
from mpicaffe.errors import UserError
from mpicaffe.formats.snapshot_files import read_state
from tests.support import cases
from tests.support.cases import data_layer, layer, learned
from tests.support.jobs import BASIC, NET, on_hosts, train_here
from tests.support.nets import engine, make_solver, parameters, write_job
from tests.support.processes import run
from tests.support.rank_jobs import scores_in
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
PLAIN = BASIC + "momentum: 0.9 random_seed: 1 snapshot_format: HDF5 "
AVERAGED = PLAIN + "ema_decay: 0.5 "


def weights(solver):
    return {key: blob.values.read().copy() for key, blob in parameters(solver.net).items()}


def snapshot(solver):
    solver.snapshots.save()
    return saved(f"solver_iter_{solver.iter}.caffemodel.h5")


@pytest.mark.parametrize("options", ["", "larc: true", "clip_gradients: 0.1", "iter_size: 2"])
def test_it_follows_every_kind_of_update_and_leaves_training_alone(options):
    options += cases.TESTING
    plain, averaged = make_solver(PLAIN + options, NET), make_solver(AVERAGED + options)
    expected = None
    for _ in range(6):
        plain.step(1)
        averaged.step(1)
        latest = weights(plain)
        expected = {key: (array + (expected or latest)[key]) / 2 for key, array in latest.items()}
    assert_same_bits(weights(averaged), latest)
    for key, array in snapshot(averaged).items():
        assert_close(array, expected[key], 1e-6, key)


def test_the_kernels_threads_cover_an_array_of_any_length_once():
    average, values = np.random.default_rng(0).random((2, 200_003), np.float32)
    expected, beyond = 0.75 * average + 0.25 * values, average[-1]
    op = engine(threads=3).prepare(AverageSpec(0.75))
    op.apply(average[:-1], values[:-1])
    assert op.name == "compiled" and average[-1] == beyond
    assert_close(average[:-1], expected[:-1], 1e-6)


def test_a_resume_may_drop_it():
    solver = make_solver(AVERAGED, NET)
    solver.step(3)
    snapshot(solver)
    resumed = make_solver(PLAIN)
    resumed.snapshots.restore("solver_iter_3.solverstate.h5")
    solver.step(2)
    resumed.step(2)
    assert_same_bits(weights(resumed), weights(solver))


def test_a_resume_may_begin_it():
    plain = make_solver(PLAIN, NET)
    plain.step(3)
    snapshot(plain)
    resumed = make_solver(AVERAGED)
    resumed.step(1)  # of whose average nothing may remain
    resumed.snapshots.restore("solver_iter_3.solverstate.h5")
    plain.step(1)
    resumed.step(1)
    assert_same_bits(snapshot(resumed), snapshot(plain))


def test_training_goes_on_from_edited_weights(logged):
    solver = make_solver(AVERAGED, NET)
    solver.step(3)
    key = next(iter(snapshot(solver)))
    with h5py.File("solver_iter_3.caffemodel.h5", "r+") as file:
        file[f"data/{key}"][...] = 7
        del file.attrs["mpicaffe_checksum"]
    solver.snapshots.restore("solver_iter_3.solverstate.h5")
    assert (weights(solver)[key] == 7).all() and "goes on from the edited weights" in logged.text


def test_a_script_trains_the_weights_and_saves_their_average():
    write_job(BASIC + "ema_decay: 0.5 " + cases.TESTING, NET)
    solver = caffe.get_solver("solver.prototxt")
    name, blobs = next(iter(solver.net.params.items()))
    held, steps = blobs[0].data, []
    held[...] = 0.125  # as a script's surgery, which the average must start from
    for _ in range(2):
        solver.step(1)
        steps.append(held.copy())
    solver.snapshot()
    assert_close(saved("solver_iter_2.caffemodel")[f"{name}/0"], np.mean(steps, axis=0), 1e-6)
    solver.step(1)
    solver.restore("solver_iter_2.solverstate")
    assert np.array_equal(held, steps[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "hosts", "method"),
    [
        (2, 2, "an optimiser sharded over 2 ranks"),
        (4, 2, "which shard the optimiser"),
    ],
)
def test_its_shards_are_gathered_for_tests_and_snapshots(ranks, hosts, method, logged):
    def write(ranks):
        text = data_layer(4 // ranks, options="include { phase: TRAIN }")
        text += data_layer(4, options="include { phase: TEST }")
        text += learned("InnerProduct", "data", "wide", 12000)
        text += layer("Reduction", "wide", "total", "reduction_param { operation: SUMSQ }")
        text += layer(
            "Power", "total", "loss", f"loss_weight: {ranks / 1e4} include {{ phase: TRAIN }}"
        )
        options = 'type: "AdamW" delta: 0.001 weight_decay: 1 test_interval: 2 test_iter: 2'
        write_job(AVERAGED + f"{options} max_iter: 5", text)

    def results():
        state = read_state("solver_iter_5.solverstate.h5")
        return saved("solver_iter_5.caffemodel.h5")["wide/0"], *state.history

    write(1)
    train_here()
    alone = results()
    write(ranks)
    log = run("train", "solver.prototxt", ranks=ranks, env=on_hosts(hosts))
    assert method in log and alone[0].size > 1 << 20
    assert scores_in(log) == pytest.approx(scores_in(logged.text), rel=1e-4)
    for found, expected in zip(results(), alone, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("decay", ["1", "-0.1", "nan"])
def test_a_decay_out_of_range_is_refused(decay):
    with pytest.raises(UserError, match=r"solver\.prototxt.*ema_decay"):
        make_solver(f"{PLAIN} ema_decay: {decay}", NET)


@pytest.mark.parametrize(("decay", "warns"), [(0.999, True), (0.99, False)])
def test_a_decay_too_slow_for_the_run_gets_a_warning(decay, warns, logged):
    make_solver(f"{PLAIN} ema_decay: {decay} max_iter: 1000", NET)
    assert ("of the average at max_iter" in logged.text) == warns
