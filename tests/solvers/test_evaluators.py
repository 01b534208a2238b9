"""An evaluator of another kind than the mean, whose net's outputs change shape."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.databases import datum, write_lmdb
from tests.support.nets import write_job
from tests.support.processes import run

pytestmark = pytest.mark.usefixtures("folder")
PLUGIN = """
import numpy as np
import mpicaffe
from mpicaffe.solvers.evaluators import EVALUATORS, Evaluation, Evaluator

@mpicaffe.register_layer("Rows")
class Rows(mpicaffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1, 2)

    def forward(self, bottom, top):
        top[0].reshape(int(bottom[0].data[0]) + 1, 2)

@EVALUATORS.register("rows")
class RowCounts(Evaluator):
    @classmethod
    def applies_to(cls, net, solver):
        return "rows" in net.outputs

    def measure(self, outputs):
        return len(outputs["rows"])

    def evaluate(self, parts, loss):
        return Evaluation(loss, {"most": np.array([max(parts)])}, details=[f"Rows: {parts}"])
"""
NET = """
layer { name: "d" type: "Data" top: "x" top: "label"
        data_param { source: "db" backend: LMDB batch_size: 1 } }
layer { name: "s" type: "Silence" bottom: "x" }
layer { name: "r" type: "Rows" bottom: "label" top: "rows" }
"""


def test_parts_of_all_ranks_come_in_batch_order_and_scores_reach_log_and_metrics():
    write_lmdb("db", [datum(np.zeros((1, 1, 1), np.uint8), label) for label in (3, 0, 6, 1, 2)])
    Path("plugin.py").write_text(PLUGIN)
    write_job(
        'net: "net.prototxt" lr_policy: "fixed" max_iter: 0 test_iter: 5 test_interval: 1',
        NET,
    )
    log = run("train", "solver.prototxt", "--plugin=plugin.py", "--metrics=m.jsonl", ranks=2)
    assert "Rows: [4, 1, 7, 2, 3]" in log
    assert "Test net output #0: most = 7" in log
    assert "runs the whole test" not in log
    assert json.loads(Path("m.jsonl").read_text())["outputs"] == {"most": 7}
