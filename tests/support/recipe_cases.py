"""A small job with AdamW, a cosine rate, smoothing and an average. PyTorch has trained it too."""

from typing import NamedTuple

import numpy as np

from tests.support.cases import layer

STEPS, BATCH, CLASSES, IGNORED = 20, 12, 4, 9
RATE, FIRST_RATE, LAST_RATE, WARMUP = 0.02, 0.004, 0.001, 4
WEIGHT_DECAY, EMA_DECAY = 0.3, 0.8
# Each learned blob's shape, lr_mult and decay_mult.
LEARNED = {
    "conv/0": ((5, 2, 3, 3), 1, 1),
    "scale/0": ((5,), 1, 0),
    "scale/1": ((5,), 1, 0),
    "score/0": ((CLASSES, 45), 0.5, 2),
    "score/1": ((CLASSES,), 2, 0),
}


class Case(NamedTuple):
    smoothing: float = 0
    class_weights: tuple[float, ...] = ()
    ignores: bool = False
    delta: float = 1e-8


CASES = {
    "smoothed": Case(0.1),
    # They are so small that a batch's add up to less than 1.
    "weighted": Case(class_weights=(0.01, 0.05, 0, 0.02), delta=0.01),
    "everything": Case(0.2, (0.5, 2, 1, 0.25), ignores=True),
}


def records(case):
    """Five batches."""
    random = np.random.RandomState(0)
    images, labels = random.randn(5 * BATCH, 2, 5, 5), random.randint(CLASSES, size=5 * BATCH)
    if case.ignores:
        labels[[0, 1, 2, 3, 13, 20, 21, 40]] = IGNORED  # the first four are all that a rank has
    return images.astype(np.float32), labels


def first_weights():
    random = np.random.RandomState(1)
    weights = {name: random.randn(*shape) / 3 for name, (shape, *_) in LEARNED.items()}
    # With a sum of weights that stays at 10, BatchNorm's statistics move as PyTorch's do.
    weights |= {"norm/0": np.zeros(5), "norm/1": np.full(5, 10), "norm/2": np.full(1, 10)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def net_text(case, ranks):
    def multipliers(name):
        found = (each for key, (_, *each) in LEARNED.items() if key.startswith(f"{name}/"))
        return "".join(f"param {{ lr_mult: {lr} decay_mult: {decay} }} " for lr, decay in found)

    def source(phase, size):
        options = f'hdf5_data_param {{ source: "d.txt" batch_size: {size} }}'
        return layer("HDF5Data", "", "x label", f"{options} include {{ phase: {phase} }}")

    convolution = "convolution_param { num_output: 5 kernel_size: 3 bias_term: false }"
    product = f"inner_product_param {{ num_output: {CLASSES} }}"
    loss = f"label_smoothing: {case.smoothing}" + f" ignore_label: {IGNORED}" * case.ignores
    weights = "".join(f"class_weight: {weight} " for weight in case.class_weights)
    return (
        source("TRAIN", BATCH // ranks)
        + source("TEST", BATCH)
        + layer("Convolution", "x", "conv", multipliers("conv") + convolution)
        + layer("BatchNorm", "conv", "norm", "batch_norm_param { moving_average_fraction: 0.9 }")
        + layer("Scale", "norm", "scale", multipliers("scale") + "scale_param { bias_term: true }")
        + layer("TanH", "scale", "hidden")
        + layer("InnerProduct", "hidden", "score", multipliers("score") + product)
        + layer(
            "SoftmaxWithLoss",
            "score label",
            "loss",
            f"loss_param {{ {loss} }} softmax_param {{ {weights} }}",
        )
    )


def solver_text(case):
    return f"""net: "net.prototxt" weights: "first.caffemodel" random_seed: 1
        type: "AdamW" weight_decay: {WEIGHT_DECAY} delta: {case.delta} ema_decay: {EMA_DECAY}
        lr_policy: "cosine" base_lr: {RATE} min_lr: {LAST_RATE} max_iter: {STEPS}
        warmup_iter: {WARMUP} warmup_start_lr: {FIRST_RATE}
        display: 1 snapshot: 10 test_interval: 10 test_iter: 5
    """
