"""Per-class accuracy and IoU, and the confusion matrix."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe.solvers.evaluators import create_evaluator
from mpicaffe.solvers.testing import run_test
from mpicaffe.tools.plot import collect_panels
from mpicaffe.tools.runs import read_runs
from tests.support.cases import layer
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net, make_solver, write_job
from tests.support.processes import run
from tests.support.scoring import confusion, guesses, mean_iou, scored, solver_text

pytestmark = pytest.mark.usefixtures("folder")


def accuracy(options="per_class: true", tops="acc"):
    return layer("Accuracy", "score label", tops, f"accuracy_param {{ {options} }}")


def evaluate(text, batches):
    return run_test(create_evaluator(make_net(text, "reference", round_size=batches)))


def score_model(text, *flags):
    make_solver(solver_text("test_iter: 1"), text, "reference").solve()
    words = ["net.prototxt", "w_iter_0.caffemodel.h5", "--engine=reference", "--iterations=2"]
    return mpicaffe.main(["test", *words, *flags])


def test_dense_scores_come_from_the_counts_of_all_batches_and_ranks():
    scores, labels = guesses(10, 4, 3, 5, void=255)
    tops = accuracy("per_class: true ignore_label: 255", "acc each")
    write_job(solver_text("test_iter: 5"), scored(2, scores, labels) + tops)
    log = run("train", "solver.prototxt", "--metrics=m.jsonl", "--engine=reference", ranks=2)
    outputs, matrix = json.loads(Path("m.jsonl").read_text())["outputs"], confusion(scores, labels)
    recall = matrix.diagonal() / matrix.sum(axis=1)
    assert outputs["each"] == [outputs[f"acc/class{i}"] for i in range(4)] == recall.tolist()
    assert outputs["acc/mean_per_class"] == pytest.approx(recall.mean())
    assert outputs["acc/mean_iou"] == pytest.approx(mean_iou(matrix))
    assert f": acc/mean_iou = {mean_iou(matrix):g}" in log
    assert f"{matrix[3].sum()}    {recall[3]:.4f}    {outputs['acc/iou/class3']:.4f}" in log
    panels = collect_panels(read_runs(["m.jsonl"]))
    assert len(panels["by class"]) == len(panels["IoU by class"]) == 4


def test_seg_accuracy_counts_the_whole_test():
    scores, labels = guesses(6, 4, 2, 2, void=255)
    top = layer("SegAccuracy", "score label", "seg", "seg_accuracy_param { ignore_label: 255 }")
    matrix = confusion(scores, labels)
    recall = np.mean(matrix.diagonal() / matrix.sum(axis=1))
    found = evaluate(scored(1, scores, labels) + top, 6).scores["seg"]
    assert found == pytest.approx([matrix.trace() / matrix.sum(), recall, mean_iou(matrix)])


def test_ties_and_nan_are_mistakes_and_absent_classes_are_left_out():
    scores = np.array([[1, 1, 0, 0], [0, 2, 0, 0], [-1, 1, -1, -1], [0, 0, 3, 0]], np.float32)
    root = layer("Power", "x", "score", "power_param { power: 0.5 }")
    text = scored(2, scores, [0, 1, 0, 0]).splitlines()[0] + root + accuracy()
    evaluation = evaluate(text, 2)
    (classes,) = evaluation.classes
    assert classes.confusion.matrix()[:2].tolist() == [[0, 1, 2, 0], [0, 1, 0, 0]]
    assert evaluation.scores["acc"] == 0.25
    assert evaluation.scores["acc/mean_per_class"] == 0.5
    assert evaluation.scores["acc/mean_iou"] == pytest.approx(0.5 / 3)
    assert np.isnan(evaluation.scores["acc/iou/class3"])


def test_top_k_has_accuracies_and_no_iou():
    scores, labels = guesses(40, 5)
    found = evaluate(scored(8, scores, labels) + accuracy("per_class: true top_k: 2"), 5).scores
    hit = (scores.argsort(axis=1)[:, -2:] == labels[:, None]).any(axis=1)
    assert found["acc/class1"] == hit[labels == 1].mean()
    assert not any("iou" in name for name in found)


def test_a_solver_logs_only_the_worst_of_many_classes(logged):
    text = scored(50, *guesses(100, 50)) + accuracy()
    make_solver(solver_text("test_iter: 2"), text, "reference").solve()
    assert '"acc" in its 10 worst classes of 50:' in logged.messages


def test_the_best_may_be_chosen_by_one_class():
    scores, labels = guesses(20, 3)
    fields = 'test_iter: 2 keep_best: "hits/class2"'
    text = scored(10, scores, labels) + accuracy(tops="hits")
    make_solver(solver_text(fields, 1), text, "reference").solve()
    row = confusion(scores, labels)[2]
    assert json.loads(Path("w_best.json").read_text())["value"] == row[2] / row.sum()


def test_a_database_names_the_classes(logged):
    write_lmdb("db", [datum(np.eye(2, dtype=np.uint8)[i].reshape(2, 1, 1), i) for i in (0, 1)])
    Path("db/classes.txt").write_text("cat\nd\x1bog\n")
    data = layer(
        "Data", "", "score label", 'data_param { source: "db" backend: LMDB batch_size: 2 }'
    )
    assert evaluate(data + accuracy(), 1).details[-1].endswith("1.0000  d\\x1bog")
    Path("db/classes.txt").write_text("cat\ndog\nvoid\n")
    assert evaluate(data + accuracy(), 1).details[-1].endswith("1.0000")
    assert 'The 3 class names of "score" are ignored: "acc" scores 2' in logged.text


def test_the_matrix_is_written_with_names_as_text():
    scores, labels = guesses(20, 4)
    names = ["=1+1", 'a, "b"', "$x^$", "猫"]
    Path("names.txt").write_text("\r\n".join(names), "utf-8-sig")
    flags = "--classes=names.txt", "--confusion=c.csv,c.svg"
    assert score_model(scored(10, scores, labels) + accuracy(""), *flags) == 0
    with open("c.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[1:] == [row[0] for row in rows] == ["'=1+1", *names[1:]]
    assert [list(map(int, row[1:])) for row in rows] == confusion(scores, labels).tolist()
    assert ">$x^$<" in Path("c.svg").read_text()


@pytest.mark.parametrize(
    ("options", "flag", "message"),
    [
        ("", "--confusion=c.xls", "c.xls: the name must end in .csv"),
        ("", "--confusion=old.csv", "old.csv: exists; --overwrite"),
        ("", "--classes=old.csv", 'old.csv: names 1 classes, but "acc" scores 4'),
        ("top_k: 2", "--per_class", "--per_class needs an Accuracy layer with top_k 1"),
    ],
)
def test_mistakes_are_refused_before_the_test(options, flag, message, capfd):
    Path("old.csv").write_text("mine")
    assert score_model(scored(2, *guesses(4, 4)) + accuracy(options), flag) == 1
    log = capfd.readouterr().err
    assert message in log
    assert "Running for" not in log
    assert Path("old.csv").read_text() == "mine"
