"""Jobs made of Python layers, losses that count labels and recurrent layers, at any rank count."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from mpicaffe.layers.python_modules import stand_in_for_caffe
from tests.support.cases import layer
from tests.support.paths import PLUGINS
from tests.support.processes import PYTHON, launcher, started
from tests.support.results import saved

stand_in_for_caffe()
from tests.support.plugins.stateful_layers import BATCH, CLASSES, COUNT, IGNORED, records  # noqa: E402

PASSES = 6  # in an iteration of one process
TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
XAVIER = 'weight_filler { type: "xavier" }'
SCRIPTS = {
    "solve": "caffe.get_solver('solver.prototxt').solve(resume)",
    "step": """solver = caffe.get_solver('solver.prototxt')
if resume: solver.restore(resume)
while solver.iter < solver.param.max_iter: solver.step(1)""",
}


def python(name, bottoms, tops, options="", argument=""):
    parameter = f'module: "stateful_layers" layer: "{name}" param_str: "{argument}"'
    return layer("Python", bottoms, tops, f"python_param {{ {parameter} }} {options}", name)


@dataclass(frozen=True)
class Job:
    source: str = "HDF5Data"
    inner: str = ""  # a Python layer, or LSTM, whose sequences span three batches
    ignores: bool = False
    test_source: str = "HDF5Data"
    metric: str = ""
    driver: str = "train"
    test_iter: int = 5

    @property
    def splits_batch(self):
        """Otherwise ranks take the place of iter_size."""
        return self.source == "HDF5Data" and self.inner in ("", "Through", "Buffered")

    def write(self, folder, ranks):
        folder.mkdir(parents=True)
        x, labels, sparse = records()
        with h5py.File(folder / "d.h5", "w") as file:
            file["x"], file["label"] = x, (sparse if self.ignores else labels).astype(float)
            file["cont"] = (np.arange(COUNT) % (3 * BATCH) > 0).astype(float)[:, None]
        (folder / "d.txt").write_text("d.h5")
        share = PASSES // ranks
        batches, passes = (share, 1) if self.splits_batch else (1, share)
        (folder / "net.prototxt").write_text(self.net(batches * BATCH))
        (folder / "solver.prototxt").write_text(
            f"""net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 momentum: 0.9 random_seed: 1
            iter_size: {passes} max_iter: 6 snapshot: 3 test_iter: {self.test_iter}
            test_interval: 2 snapshot_format: HDF5"""
        )
        for driver, text in SCRIPTS.items():
            header = "import caffe, sys\nresume = sys.argv[1] if sys.argv[1:] else None\n"
            (folder / f"{driver}.py").write_text(header + text)

    def net(self, batch_size):
        text = self._source(self.source, TRAIN, batch_size) + self._source(self.test_source, TEST)
        text += layer("InnerProduct", "x", "h", f"inner_product_param {{ num_output: 5 {XAVIER} }}")
        if self.inner == "LSTM":
            text += self._table("cont", "", BATCH)
            text += layer("Reshape", "h", "steps", "reshape_param { shape { dim: [0, 1, -1] } }")
            options = f"recurrent_param {{ num_output: 4 {XAVIER} }}"
            text += layer("LSTM", "steps cont", "g", options)
        elif self.inner:
            text += python(self.inner, "h", "g", TRAIN) + layer("TanH", "h", "g", TEST)
        options = f"inner_product_param {{ num_output: {CLASSES} {XAVIER} }}"
        text += layer("InnerProduct", "g" if self.inner else "h", "score", options)
        ignore = f"_param {{ ignore_label: {IGNORED} }}"
        text += layer("SoftmaxWithLoss", "score label", "loss", f"loss{ignore}" * self.ignores)
        text += layer("Accuracy", "score label", "accuracy", f"accuracy{ignore}" * self.ignores)
        return text + (python(self.metric, "x", "metric", TEST) if self.metric else "")

    def arguments(self, resume=None):
        """`resume` is the folder of an earlier run."""
        state = [str(resume / "solver_iter_3.solverstate.h5")] if resume else []
        if self.driver == "train":
            return ["train", "solver.prototxt", *(f"--snapshot={path}" for path in state)]
        return ["run", f"{self.driver}.py", *state]

    def _source(self, name, phase, batch_size=BATCH):
        if name == "HDF5Data":
            return self._table("x label", phase, batch_size)
        return python(name, "", "x label", phase, "ignore" * self.ignores)

    @staticmethod
    def _table(tops, phase, batch_size):
        options = f'hdf5_data_param {{ source: "d.txt" batch_size: {batch_size} }} {phase}'
        return layer("HDF5Data", "", tops, options)


def run_jobs(commands, ranks, scratch, may_fail=False):
    """`commands` are folders, with a name for the log and the arguments."""
    listing = Path(scratch, "jobs.json")
    listing.write_text(json.dumps([(str(folder), *rest) for folder, *rest in commands]))
    program = [PYTHON, PLUGINS / "many_jobs.py", listing]
    with started([*(launcher(ranks) if ranks > 1 else []), *program]) as process:
        output, _ = process.communicate(timeout=600)
    if may_fail:
        return
    logs = sorted(Path(scratch).rglob("*.log"), key=lambda path: path.stat().st_mtime)[-ranks:]
    assert process.returncode == 0, output + "".join(f"{p}:\n{p.read_text()[-3000:]}" for p in logs)


def log_of(folder, name, status=0):
    text = (folder / f"{name}.0.log").read_text()
    assert (folder / f"{name}.0.status").read_text() == str(status), text
    return text


def scores_in(log):
    return [float(value) for value in re.findall(r"Test net output #\d+: \w+ = (\S+)", log)]


def final_weights(folder):
    return saved(folder / "solver_iter_6.caffemodel.h5")


def notes(folder, name, rank):
    path = folder / f"{name}.{rank}"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
