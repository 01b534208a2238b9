"""A job with every kind of state: dropout, random crops, BatchNorm, a schedule and test data.

Run with `python -m` beside the sample database, it writes the snapshots in fixtures/format_N.
"""

from tests.support.cases import AFFINE, data_layer, layer, learned
from tests.support.nets import make_solver

RANDOM_SOLVER = """net: "net.prototxt" type: "Adam" base_lr: 0.01 momentum: 0.9 iter_size: 2
    lr_policy: "multistep" gamma: 0.5 stepvalue: [3, 8] weight_decay: 0.001
    max_iter: 12 snapshot: 5 test_iter: 4 test_interval: 3 """


def random_net(batch_size, batch_norm=True):
    transform = "crop_size: 6 mirror: true scale: 0.01"
    return (
        data_layer(batch_size, "include { phase: TRAIN }", transform=transform)
        + data_layer(5, "include { phase: TEST }", transform=transform)
        + learned("Convolution", "data", "conv", 4, "kernel_size: 3 bias_term: false")
        + layer("BatchNorm", "conv", "conv", name="conv/bn") * batch_norm
        + layer("Scale", "conv", "conv", AFFINE, name="conv/scale")
        + layer("ReLU", "conv", "conv", name="relu")
        + layer("Dropout", "conv", "conv", name="drop")
        + learned("InnerProduct", "conv", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
        + layer("Accuracy", "score label", "accuracy", "include { phase: TEST }")
    )


if __name__ == "__main__":
    for option in ("", "snapshot_format: BINARYPROTO"):
        make_solver(RANDOM_SOLVER + option, random_net(4)).solve()
