"""Nets that score stored guesses, so that NumPy can say what a test must give."""

from pathlib import Path

import h5py
import numpy as np

from tests.support.cases import layer

SCORES = layer(
    "Accuracy", "shaped label", "acc", "accuracy_param { ignore_label: 255 per_class: true }"
) + layer("SoftmaxWithLoss", "shaped label", "loss", "loss_param { ignore_label: 255 }")


def guesses(records, classes, *size, void=None, seed=0):
    """Scores that favour their labels. With `void`, later records have more of that label."""
    random = np.random.RandomState(seed)
    labels = random.randint(classes, size=(records, *size))
    scores = random.randn(records, classes, *size) + 1.5 * np.moveaxis(
        np.eye(classes)[labels], -1, 1
    )
    if void is not None:
        labels[(np.linspace(0, 0.9, records) > random.rand(*labels.shape).T).T] = void
    return scores.astype(np.float32), labels


def source(batch, name="data", options="", **arrays):
    with h5py.File(f"{name}.h5", "w") as file:
        file.update({key: np.asarray(array, np.float32) for key, array in arrays.items()})
    Path(f"{name}.txt").write_text(f"{name}.h5\n")
    options = f'hdf5_data_param {{ source: "{name}.txt" batch_size: {batch} {options} }}'
    return layer("HDF5Data", "", " ".join(arrays), options, name=name)


def scored(batch, scores, labels, options=""):
    """Up to the blobs "score" and "label", with a parameter that leaves the scores as they are."""
    data = source(batch, options=options, x=scores, label=labels)
    return data + layer("Scale", "x", "score", "param { lr_mult: 0 }")


def solver_text(fields, iterations=0):
    return (
        'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" test_interval: 1 '
        f'max_iter: {iterations} snapshot_prefix: "w" {fields}'
    )


def confusion(scores, labels):
    classes = scores.shape[1]
    matrix, counted = np.zeros((classes, classes), int), labels < classes
    np.add.at(matrix, (labels[counted], scores.argmax(axis=1)[counted]), 1)
    return matrix


def mean_iou(matrix):
    hits = matrix.diagonal()
    unions = matrix.sum(axis=0) + matrix.sum(axis=1) - hits
    return np.mean(hits[unions > 0] / unions[unions > 0])


def log_loss(scores, labels):
    """The sum over the labels that are classes."""
    scores, counted = np.moveaxis(scores, 1, -1).astype(float), labels < scores.shape[1]
    scores, labels = scores[counted], labels[counted]
    return np.sum(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])


def reshaped(dims):
    return layer("Reshape", "score", "shaped", f"reshape_param {{ shape {{ dim: [{dims}] }} }}")
