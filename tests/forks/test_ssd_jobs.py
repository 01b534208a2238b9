"""A small detector, trained and scored on one rank and on several."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicaffe.tools.plot import collect_panels
from mpicaffe.tools.runs import read_runs
from tests.support import fake_gpu
from tests.support.cases import layer
from tests.support.gpu_fixtures import needs_compiler
from tests.support.processes import run
from tests.support.results import saved

BATCH, TEST_ITER, TEST_BATCH = 6, 4, 2
IMAGES = TEST_ITER * TEST_BATCH
LABELS = """
import caffe, numpy as np
class Labels(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1, 1, bottom[0].count // 8, 8)
    def forward(self, bottom, top):
        rows = bottom[0].data.copy()
        rows[..., 0] = np.where(rows[..., 1] > 0, np.arange(len(rows))[:, None], -1)
        top[0].data[...] = rows.reshape(top[0].shape)
"""
SOLVER = """net: "net.prototxt" base_lr: 0.02 lr_policy: "fixed" momentum: 0.9 max_iter: 6
test_interval: 3 eval_type: "detection" ap_version: "11point" show_per_class_result: true
display: 1 random_seed: 1 solver_mode: CPU"""


def net(batch):
    text, test = "", "include { phase: TEST }"
    for size, phase in (batch, "include { phase: TRAIN }"), (TEST_BATCH, test):
        options = f'hdf5_data_param {{ source: "d.txt" batch_size: {size} }} {phase}'
        text += layer("HDF5Data", "", "x objects", options)
    text += layer("Python", "objects", "label", 'python_param { module: "rows" layer: "Labels" }')
    gains = "across_spatial: false channel_shared: false"
    text += layer("Normalize", "x", "unit", f"norm_param {{ {gains} }}")
    for name, outputs in ("codes", 8), ("scores", 6):
        options = f'num_output: {outputs} kernel_size: 1 weight_filler {{ type: "xavier" }}'
        text += layer("Convolution", "unit", f"{name}_map", f"convolution_param {{ {options} }}")
        text += layer("Permute", f"{name}_map", name, "permute_param { order: [0, 2, 3, 1] }")
    sizes = "min_size: 10 max_size: 20 img_size: 32"
    text += layer("PriorBox", "unit x", "priors", f"prior_box_param {{ {sizes} }}")
    head = "num_classes: 3 code_type: CENTER_SIZE"
    options = f"multibox_loss_param {{ {head} }}"
    text += layer("MultiBoxLoss", "codes scores priors label", "loss", options)
    saving = (
        'output_directory: "results" output_name_prefix: "found" output_format: "COCO" '
        'label_map_file: "labels.txt" name_size_file: "sizes.txt"'
    )
    options = f"detection_output_param {{ {head} keep_top_k: 9 save_output_param {{ {saving} }} }}"
    text += layer("DetectionOutput", "codes scores priors", "found", f"{options} {test}")
    options = 'num_classes: 3 overlap_threshold: 0.25 name_size_file: "sizes.txt"'
    options = f"detection_evaluate_param {{ {options} }} {test}"
    return text + layer("DetectionEvaluate", "found label", "detection_eval", options)


def write_job(folder, ranks, test_iter):
    folder.mkdir()
    rng = np.random.default_rng(0)
    objects = np.zeros((IMAGES, 3, 8))
    objects[..., 1] = rng.integers(0, 3, (IMAGES, 3))
    objects[1, :, 1] = 0  # an image without any
    objects[..., 3:5] = rng.uniform(0, 0.5, (IMAGES, 3, 2))
    objects[..., 5:7] = objects[..., 3:5] + rng.uniform(0.2, 0.5, (IMAGES, 3, 2))
    with h5py.File(folder / "d.h5", "w") as file:
        file["x"], file["objects"] = rng.normal(size=(IMAGES, 5, 4, 4)), objects
    files = {
        "d.txt": "d.h5",
        "rows.py": LABELS,
        "labels.txt": 'item { name: "cat" label: 1 } item { name: "dog" label: 2 }',
        "sizes.txt": "".join(f"{100 + i} {4 + 50 * i} {300 - 40 * i}\n" for i in range(IMAGES)),
        "net.prototxt": net(BATCH // ranks),
        "solver.prototxt": f"{SOLVER} test_iter: {test_iter}",
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def train(folder, ranks, test_iter, *flags, **options):
    write_job(folder, ranks, test_iter)
    flags = ("--metrics=metrics.jsonl", *flags)
    log = run("train", "solver.prototxt", *flags, ranks=ranks, cwd=folder, **options)
    assert "runs the whole test" not in log
    scores = re.findall(r"(?:class\d: |net output #\d: \w+ = )(\S+)", log)
    found = json.loads((folder / "results/found.json").read_text())
    return np.array(scores, float), saved(str(folder / "solver_iter_6.caffemodel.h5")), found


# With two test batches, a rank has none, and it takes two tests to see all images.
@pytest.mark.slow
@pytest.mark.parametrize("job", [(2, TEST_ITER), (3, 2)], ids=str)
def test_ranks_give_one_process_s_weights_scores_and_files(job, tmp_path):
    ranks, test_iter = job
    scores, weights, found = train(tmp_path / "ranks", ranks, test_iter)
    expected_scores, expected_weights, expected = train(tmp_path / "alone", 1, test_iter)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-4)
    for name, values in expected_weights.items():
        np.testing.assert_allclose(weights[name], values, atol=1e-5)
    assert {entry["image_id"] for entry in expected} == set(range(100, 100 + IMAGES))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.pop("bbox") == pytest.approx(theirs.pop("bbox"), abs=0.011)
        assert ours == pytest.approx(theirs, abs=1e-4)
    last = json.loads((tmp_path / "ranks/metrics.jsonl").read_text().splitlines()[-1])
    means = last["outputs"]
    by_class = [means[f"detection_eval/class{label}"] for label in (1, 2)]
    assert means["detection_eval"] == pytest.approx(np.mean(by_class)) and min(by_class) > 0
    assert last["losses"]["loss"] > 0
    panels = collect_panels(read_runs([str(tmp_path / "ranks/metrics.jsonl")]))
    assert [name for _, name in panels["other outputs"]] == ["detection_eval"]
    assert len(panels["by class"]) == 2 and len(panels["loss"]) == 2


@pytest.mark.slow
@needs_compiler
def test_the_stand_in_for_a_gpu_trains_alike(tmp_path):
    scores, *_ = train(tmp_path / "gpu", 1, TEST_ITER, "--gpu=0", env=fake_gpu.environment())
    np.testing.assert_allclose(scores, train(tmp_path / "cpu", 1, TEST_ITER)[0], rtol=1e-4)


@pytest.mark.slow
def test_the_test_command_gives_the_solver_s_score(tmp_path):
    scores, *_ = train(folder := tmp_path / "job", 1, TEST_ITER)
    weights = Path("solver_iter_6.caffemodel.h5")
    log = run("test", "net.prototxt", weights, f"--iterations={TEST_ITER}", ranks=2, cwd=folder)
    assert f'With ap_version "11point", detection_eval is {scores[-2]:g}' in log
    assert re.search(r"\] detection_eval = 0\.\d+\n", log) and "Batch 0" not in log


@pytest.mark.slow
def test_a_short_last_batch_gives_the_same_score_and_files(tmp_path):
    scores, _, expected = train(folder := tmp_path / "job", 1, TEST_ITER)
    (folder / "results/found.json").unlink()
    text = net(BATCH).replace(f"batch_size: {TEST_BATCH}", "batch_size: 3")
    (folder / "net.prototxt").write_text(text)
    log = run("test", "net.prototxt", "solver_iter_6.caffemodel.h5", ranks=2, cwd=folder)
    assert f'With ap_version "11point", detection_eval is {scores[-2]:g}' in log
    found = json.loads((folder / "results/found.json").read_text())
    assert [entry["image_id"] for entry in found] == [entry["image_id"] for entry in expected]
