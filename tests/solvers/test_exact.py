"""Tests that score every record once, and what other tests say of their share."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpicaffe
from mpicaffe.errors import UserError
from mpicaffe.solvers.coverage import make_exact
from mpicaffe.solvers.evaluators import Evaluation, Evaluator, create_evaluator
from mpicaffe.solvers.testing import run_test
from tests.support import fake_gpu
from tests.support.cases import layer, learned
from tests.support.databases import datum, write_lmdb
from tests.support.gpu_fixtures import needs_compiler
from tests.support.nets import make_net, make_solver, write_job
from tests.support.processes import messages, run
from tests.support.scoring import (
    SCORES,
    confusion,
    guesses,
    log_loss,
    mean_iou,
    reshaped,
    scored,
    solver_text,
    source,
)

pytestmark = pytest.mark.usefixtures("folder")


def exactly(text, engine="reference", tests=1):
    net = make_net(text, engine, phase=1, visible=(), round_size=50, forward_only=True)
    make_exact(net)
    evaluator = create_evaluator(net)
    return [run_test(evaluator) for _ in range(tests)][-1]


def check(evaluation, scores, labels):
    matrix = confusion(scores, labels)
    assert (evaluation.classes[0].confusion.matrix() == matrix).all()
    assert evaluation.scores["acc"] == pytest.approx(matrix.trace() / matrix.sum(), 1e-5)
    loss = pytest.approx(log_loss(scores, labels) / matrix.sum(), 1e-5)
    assert evaluation.scores["loss"] == loss
    assert evaluation.loss == loss


@pytest.mark.parametrize("batch", [1, 5, 11, 23, 46, 64])
@pytest.mark.parametrize("size", [(), (3, 2)])
@pytest.mark.parametrize("shape", [None, "{batch}, 4, -1", "{batch}, 4, {count}", "0, 4, -1"])
def test_every_record_counts_once(batch, size, shape, logged):
    scores, labels = guesses(23, 4, *size, void=255 if size else None)
    text = scored(batch, scores, labels, "shuffle: true")
    if shape:
        text += reshaped(shape.format(batch=batch, count=labels[0].size))
    else:
        text += layer("Split", "score", "shaped")
    check(exactly(text + SCORES, tests=2), scores, labels)
    assert 'The test read each of the 23 records of "data" once' in logged.messages
    assert "not exact" not in logged.text


def test_a_net_that_fails_on_a_short_batch_gets_a_full_one():
    scores, labels = guesses(23, 4)
    zeros = layer("DummyData", "", "zeros", "dummy_data_param { shape { dim: [8, 4] } }")
    text = scored(8, scores, labels) + zeros + layer("Eltwise", "score zeros", "shaped")
    check(exactly(text + SCORES, tests=2), scores, labels)


@pytest.mark.parametrize("shape", ["0, 4", "8, 4"])
@pytest.mark.parametrize("records", [3, 21])
def test_sums_stay_those_of_a_full_batch_and_rows_are_averaged_where_they_exist(shape, records):
    scores, labels = guesses(records, 4)
    text = scored(8, scores, labels) + reshaped(shape)
    text += layer("SoftmaxWithLoss", "shaped label", "loss", "loss_param { normalization: NONE }")
    text += layer("Reduction", "shaped", "sum") + layer("Power", "label", "labels")
    found = exactly(text).scores
    assert found["loss"] == pytest.approx(log_loss(scores, labels) * 8 / records, 1e-5)
    assert found["sum"] == pytest.approx(scores.sum() * 8 / records, 1e-4)
    assert found["labels"] == pytest.approx([labels[i::8].mean() for i in range(min(8, records))])


def test_a_net_that_pairs_the_records_of_a_batch_says_that_it_is_not_exact(logged):
    text = scored(8, *guesses(21, 4)) + layer("Silence", "label", "", name="quiet")
    text += layer("Slice", "score", "a b", "slice_param { axis: 0 slice_point: 4 }")
    assert exactly(text + layer("EuclideanLoss", "a b", "loss")).loss > 0
    assert "The test is not exact: the net takes no short batch" in logged.text


def test_scores_from_counts_are_exact_in_a_filled_batch(logged):
    scores, labels = guesses(13, 4, 2, 2)
    text = scored(8, scores, labels) + reshaped("8, 4, -1")
    text += layer("SegAccuracy", "shaped label", "seg") + layer(
        "Accuracy", "shaped label", "a each"
    )
    found, matrix = exactly(text).scores, confusion(scores, labels)
    assert found["seg"][2] == pytest.approx(mean_iou(matrix))
    assert found["each"] == pytest.approx(matrix.diagonal() / matrix.sum(axis=1))
    assert "not exact" not in logged.text


def test_a_users_layer_may_refuse_a_short_batch_in_its_own_way(monkeypatch):
    Path("eights.py").write_text(
        "import mpicaffe\n"
        "class Eights(mpicaffe.Layer):\n"
        "    def reshape(self, bottom, top): top[0].reshape(8, 4)\n"
        "    def forward(self, bottom, top): top[0].data[...] = bottom[0].data.reshape(8, 4)\n"
    )
    monkeypatch.syspath_prepend(".")
    scores, labels = guesses(11, 4)
    eights = layer("Python", "score", "shaped", 'python_param { module: "eights" layer: "Eights" }')
    check(exactly(scored(8, scores, labels) + eights + SCORES), scores, labels)


@pytest.mark.parametrize(("shape", "rows"), [("0, 4", 11), ("8, 4", 16)])
def test_a_layer_that_writes_gets_the_last_batch_once(shape, rows, logged):
    writer = layer("HDF5Output", "shaped label", "", 'hdf5_output_param { file_name: "o.h5" }', "w")
    exactly(scored(8, *guesses(11, 4)) + reshaped(shape) + writer)
    with h5py.File("o.h5") as file:
        assert len(file["label"]) == rows
    assert ('"w" has also got the copies' in logged.text) == (rows > 11)


def test_a_bad_label_in_the_short_batch_is_reported_as_such():
    scores, labels = guesses(5, 4)
    labels[-1] = 7
    with pytest.raises(UserError, match="the label 7 is outside"):
        exactly(scored(4, scores, labels) + reshaped("0, 4") + SCORES)


def test_another_evaluator_cannot_pad_and_says_what_to_do():
    class Count(Evaluator):
        def measure(self, outputs):
            return 1

        def evaluate(self, parts, loss):
            return Evaluation(loss, {})

    net = make_net(scored(4, *guesses(5, 4)) + reshaped("4, 4") + SCORES, round_size=1)
    make_exact(net)
    with pytest.raises(UserError, match="which is short: give a batch_size that divides"):
        run_test(Count(net))


@pytest.mark.parametrize("shape", ["-1, 4", "6, 4"])
def test_sources_end_together_whatever_their_batch_sizes(shape, logged):
    scores, labels = guesses(14, 4)
    text = source(12, "halves", score=scores.reshape(28, 2)) + source(6, "labels", label=labels)
    text += source(1, "constant", one=[[1.0]]) + reshaped(shape)
    evaluation = exactly(text + SCORES)
    check(evaluation, scores, labels)
    assert evaluation.scores["one"] == 1
    assert "constant" not in logged.text.partition("The test read")[2]


def test_sources_that_end_apart_are_not_called_exact(logged):
    found = exactly(source(2, "long", a=np.arange(8)) + source(2, "short", b=np.arange(3))).scores
    assert found["a"].mean() == 3.5
    assert 'not exact: "short" has 1.5 batches, and "long" 4' in logged.text
    assert '3 records of "short" 2.667 times, some more often than others' in logged.text


def test_a_net_without_a_finite_source_keeps_its_batches(logged):
    exactly(layer("DummyData", "", "x", "dummy_data_param { shape { dim: 1 } }"))
    assert "The test is not exact, and runs 50 batches: the net has no finite" in logged.text


@pytest.mark.slow
def test_a_tuned_convolutional_net_scores_alike_at_any_batch_size():
    random = np.random.RandomState(0)
    images, labels = random.randint(256, size=(13, 3, 9, 9)).astype("u1"), np.arange(13) % 4
    write_lmdb("db", map(datum, images, labels))
    layers = learned("Convolution", "data", "conv", 8, "kernel_size: 3")
    layers += layer("ReLU", "conv", "conv", name="relu") + learned(
        "InnerProduct", "conv", "shaped", 4
    )
    found = []
    for batch in (13, 5):
        options = f'data_param {{ source: "db" backend: LMDB batch_size: {batch} }}'
        data = layer("Data", "", "data label", options + "transform_param { scale: 0.01 }")
        found.append(exactly(data + layers + SCORES, "tuned", tests=2).scores)
    for name in ("loss", "acc", "acc/mean_iou"):
        assert found[1][name] == pytest.approx(found[0][name], 1e-5)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("shape", ["0, 4, -1", "4, 4, -1"])
def test_the_stand_in_for_a_gpu_is_exact_too(shape):
    scores, labels = guesses(11, 4, 2, 2, void=255)
    seg = layer("SegAccuracy", "shaped label", "seg", "seg_accuracy_param { ignore_label: 255 }")
    write_job(
        solver_text("exact_test: true", 1),
        scored(4, scores, labels) + reshaped(shape) + SCORES + seg,
    )
    flags = "--metrics=m.jsonl", "--gpu=0"
    run("train", "solver.prototxt", *flags, env=fake_gpu.environment())
    report, matrix = (
        json.loads(Path("m.jsonl").read_text().splitlines()[-1]),
        confusion(scores, labels),
    )
    outputs = report["outputs"]
    assert outputs["acc/mean_iou"] == outputs["seg"][2] == pytest.approx(mean_iou(matrix))
    assert report["loss"] == pytest.approx(log_loss(scores, labels) / matrix.sum(), 1e-5)


def test_a_resumed_solver_keeps_its_best_iou_and_ignores_test_iter(logged):
    scores, labels = guesses(11, 4)
    text = scored(4, scores, labels, "shuffle: true") + reshaped("0, 4") + SCORES
    make_solver(solver_text("test_iter: 2", 1), text, "reference").solve()
    fields = 'test_iter: 2 exact_test: true keep_best: "acc/mean_iou"'
    solver = make_solver(solver_text(fields, 2), text, "reference")
    solver.snapshots.restore("w_iter_1.solverstate.h5")
    solver.solve()
    best = json.loads(Path("w_best.json").read_text())["value"]
    assert best == pytest.approx(mean_iou(confusion(scores, labels)))
    assert "test_iter: 2 is ignored" in logged.text


def test_a_solver_is_exact_on_more_ranks_than_batches():
    scores, labels = guesses(11, 4, 2, 2, void=255)
    text = scored(8, scores, labels) + reshaped("8, 4, -1") + SCORES
    write_job(solver_text("exact_test: true", 1), text)
    flags = "--metrics=m.jsonl", "--engine=reference"
    run("train", "solver.prototxt", *flags, ranks=3)
    reports, matrix = Path("m.jsonl").read_text().splitlines(), confusion(scores, labels)
    assert len(reports) == 2
    for report in map(json.loads, reports):
        assert report["outputs"]["acc"] == pytest.approx(matrix.trace() / matrix.sum())
        assert report["loss"] == pytest.approx(log_loss(scores, labels) / matrix.sum(), 1e-5)


@pytest.mark.parametrize(
    ("program", "flags", "read", "accuracy"),
    [
        ("mpicaffe", [], 'each of the 201 records of "data" once', 100 / 201),
        ("mpicaffe", ["--iterations=25"], '50 of the 201 records of "data" (24.8%)', 1),
        ("caffe", [], '100 of the 201 records of "data" (49.7%)', 1),
    ],
)
def test_the_command_is_exact_unless_it_is_caffe(
    program, flags, read, accuracy, monkeypatch, capfd
):
    text = scored(2, [[1, 0]] * 201, np.arange(201) >= 100) + layer("Accuracy", "score label", "a")
    make_solver(solver_text("test_iter: 1"), text, "reference").solve()
    words = ["test", "net.prototxt", "w_iter_0.caffemodel.h5", "--engine=reference", *flags]
    monkeypatch.setattr("sys.argv", [program, *words])
    assert mpicaffe.main(words) == 0
    lines = messages(capfd.readouterr().err)
    assert f"The test read {read}" in lines
    assert lines[-1] == f"a = {accuracy:g}"
