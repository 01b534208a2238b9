"""The small nets and solvers whose results in the real Caffe are kept in fixtures/.

fixtures/record_caffe.py imports this under Caffe's own Python 3.7.
"""


def layer(kind, bottoms, tops, options="", name=None):
    wiring = [f'bottom: "{blob}"' for blob in bottoms.split()]
    wiring += [f'top: "{blob}"' for blob in tops.split()]
    name = tops.split()[0] if name is None else name
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {options} }}\n'


def inputs(**shapes):
    """An input whose name starts with "label" is filled with the classes 0 to 2."""
    dims = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", "", " ".join(shapes), f"input_param {{ {dims} }}", name="input")


def single_layer_net(kind, shape, field="", options=""):
    return inputs(x=shape) + layer(kind, "x", "y", f"{field} {{ {options} }}" if field else "")


def convolution_net(shape, options):
    return single_layer_net("Convolution", shape, "convolution_param", options)


def pooling_net(shape, options):
    return single_layer_net("Pooling", shape, "pooling_param", options)


def labelled_net(kind, scores, labels, options="", tops="y"):
    return inputs(x=scores, label=labels) + layer(kind, "x label", tops, options)


def eltwise_net(options):
    return inputs(a=IMAGE, b=IMAGE, c=IMAGE) + layer("Eltwise", "a b c", "y", options)


def in_place_net(*layers):
    text = convolution_net(IMAGE, "num_output: 4 kernel_size: 3 bias_term: false")
    for index, (kind, options) in enumerate(layers):
        text += layer(kind, "y", "y", options, name=f"step{index}")
    return text


IMAGE = (2, 3, 6, 5)
AFFINE = "scale_param { bias_term: true }"

LAYER_CASES = {
    "convolution": convolution_net(IMAGE, "num_output: 4 kernel_size: 3"),
    "convolution_strided": convolution_net(
        (2, 3, 9, 8), "num_output: 5 kernel_size: 3 stride: 2 pad: 1"
    ),
    "convolution_groups": convolution_net(
        (2, 6, 5, 5), "num_output: 4 kernel_size: 3 group: 2 pad: 1"
    ),
    "convolution_depthwise": convolution_net((1, 5, 6, 6), "num_output: 5 kernel_size: 3 group: 5"),
    "convolution_dilated": convolution_net(
        (1, 2, 9, 9), "num_output: 3 kernel_size: 3 dilation: 2 pad: 1"
    ),
    "convolution_pointwise": convolution_net(
        IMAGE, "num_output: 18 kernel_size: 1 bias_term: false"
    ),
    "convolution_oblong": convolution_net(
        IMAGE, "num_output: 2 kernel_h: 1 kernel_w: 3 stride_h: 2 stride_w: 1 pad_w: 2"
    ),
    "convolution_3d": convolution_net(
        (1, 2, 4, 4, 5), "num_output: 3 kernel_size: [2, 3, 2] pad: 1"
    ),
    "convolution_axis": convolution_net((2, 2, 3, 4, 4), "num_output: 2 kernel_size: 3 axis: 2"),
    "convolution_two_bottoms": inputs(a=IMAGE, b=IMAGE)
    + layer("Convolution", "a b", "y z", "convolution_param { num_output: 2 kernel_size: 2 }"),
    "pooling_max": pooling_net((2, 19, 6, 7), "kernel_size: 3 stride: 2"),
    "pooling_max_padded": pooling_net((1, 2, 5, 5), "kernel_size: 2 stride: 2 pad: 1"),
    "pooling_max_oblong": pooling_net(IMAGE, "kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 2"),
    "pooling_max_global": pooling_net((1, 2, 17, 16), "global_pooling: true"),
    "pooling_average": pooling_net((2, 19, 6, 7), "pool: AVE kernel_size: 3 stride: 2"),
    "pooling_average_padded": pooling_net(
        (1, 2, 4, 4), "pool: AVE kernel_size: 3 stride: 2 pad: 1"
    ),
    "pooling_average_global": pooling_net(IMAGE, "pool: AVE global_pooling: true"),
    "inner_product": single_layer_net(
        "InnerProduct", IMAGE, "inner_product_param", "num_output: 4"
    ),
    "inner_product_single": single_layer_net(
        "InnerProduct", (1, 7), "inner_product_param", "num_output: 1"
    ),
    "inner_product_transposed": single_layer_net(
        "InnerProduct",
        IMAGE,
        "inner_product_param",
        "num_output: 4 transpose: true axis: 2 bias_term: false",
    ),
    "relu": single_layer_net("ReLU", IMAGE),
    "relu_leaky": single_layer_net("ReLU", IMAGE, "relu_param", "negative_slope: 0.2"),
    "lrn": single_layer_net("LRN", (2, 21, 2, 3), "lrn_param", "local_size: 5 alpha: 2 k: 1.5"),
    "lrn_beta": single_layer_net("LRN", IMAGE, "lrn_param", "local_size: 3 beta: 0.4"),
    "lrn_within": single_layer_net(
        "LRN", IMAGE, "lrn_param", "local_size: 3 norm_region: WITHIN_CHANNEL k: 2"
    ),
    "dropout_at_test_time": inputs(x=IMAGE) + layer("Dropout", "x", "y", "phase: TEST"),
    "batch_norm": single_layer_net(
        "BatchNorm", IMAGE, "batch_norm_param", "moving_average_fraction: 0.9"
    ),
    "batch_norm_flat": single_layer_net("BatchNorm", (7, 20), "batch_norm_param", "eps: 0.01"),
    "batch_norm_global": single_layer_net(
        "BatchNorm", IMAGE, "batch_norm_param", "use_global_stats: true"
    ),
    "scale": single_layer_net("Scale", IMAGE, "scale_param", "bias_term: true"),
    "scale_two_axes": single_layer_net("Scale", IMAGE, "scale_param", "axis: 2 num_axes: -1"),
    "scale_scalar": single_layer_net("Scale", IMAGE, "scale_param", "num_axes: 0"),
    "scale_by_bottom": inputs(x=IMAGE, s=(2, 3))
    + layer("Scale", "x s", "y", "scale_param { axis: 0 bias_term: true }"),
    "eltwise_sum": eltwise_net("eltwise_param { coeff: [1, -0.5, 2] }"),
    "eltwise_product": eltwise_net("eltwise_param { operation: PROD }"),
    "eltwise_max": eltwise_net("eltwise_param { operation: MAX }"),
    "concat": inputs(a=IMAGE, b=(2, 1, 6, 5)) + layer("Concat", "a b", "y"),
    "concat_last_axis": inputs(a=IMAGE, b=(2, 3, 6, 2))
    + layer("Concat", "a b", "y", "concat_param { axis: -1 }"),
    "split": inputs(x=IMAGE) + layer("Split", "x", "y z w"),
    "softmax": single_layer_net("Softmax", IMAGE),
    "softmax_axis": single_layer_net("Softmax", IMAGE, "softmax_param", "axis: -1"),
    "softmax_loss": labelled_net("SoftmaxWithLoss", (6, 4), (6,), "loss_weight: 0.5"),
    "softmax_loss_valid": labelled_net(
        "SoftmaxWithLoss", IMAGE, (2, 1, 6, 5), "loss_param { ignore_label: 1 }"
    ),
    "softmax_loss_full": labelled_net(
        "SoftmaxWithLoss", IMAGE, (2, 6, 5), "loss_param { ignore_label: 0 normalization: FULL }"
    ),
    "softmax_loss_batch": labelled_net(
        "SoftmaxWithLoss", IMAGE, (2, 6, 5), "loss_param { normalize: false }"
    ),
    "softmax_loss_none": labelled_net(
        "SoftmaxWithLoss", (6, 4), (6,), "loss_param { normalization: NONE }"
    ),
    "euclidean_loss": inputs(a=IMAGE, b=(2, 90))
    + layer("EuclideanLoss", "a b", "y", "loss_weight: 2"),
    "accuracy": labelled_net("Accuracy", (20, 4), (20,), tops="y per_class"),
    "accuracy_top_2": labelled_net(
        "Accuracy", IMAGE, (2, 6, 5), "accuracy_param { top_k: 2 ignore_label: 2 }"
    ),
    "dummy_data": layer(
        "DummyData",
        "",
        "y z",
        "dummy_data_param { num: 2 channels: [3, 1] height: 2 width: 1 data_filler { value: 7 } }",
    ),
    "chain_convolution_relu": in_place_net(("ReLU", "")),
    "chain_batch_norm_scale_relu": in_place_net(("BatchNorm", ""), ("Scale", AFFINE), ("ReLU", "")),
    "chain_batch_norm_relu": in_place_net(("BatchNorm", ""), ("ReLU", "")),
    "chain_frozen_batch_norm": in_place_net(
        ("BatchNorm", "batch_norm_param { use_global_stats: true }"), ("Scale", "")
    ),
    "residual_block": in_place_net(("ReLU", ""))
    + layer(
        "Convolution", "y", "branch", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"
    )
    + layer("Eltwise", "y branch", "sum")
    + layer("ReLU", "sum", "sum", name="last"),
    "shared_weights": inputs(x=(3, 4))
    + layer("InnerProduct", "x", "a", 'param { name: "w" } inner_product_param { num_output: 4 }')
    + layer("InnerProduct", "a", "y", 'param { name: "w" } inner_product_param { num_output: 4 }'),
    "loss_weight_inside": inputs(x=(3, 4))
    + layer("InnerProduct", "x", "a", "loss_weight: 0.3 inner_product_param { num_output: 2 }")
    + layer("ReLU", "a", "y"),
}

# Caffe's Accuracy aborts when a gradient is forced through it.
FORWARD_ONLY = ("accuracy", "accuracy_top_2", "dummy_data")

TRANSFORM_CASES = {
    "scale": "scale: 0.5",
    "mean_values": "mean_value: [10, 20] scale: 0.25",
    "one_mean_value": "mean_value: 100 crop_size: 5",
    "mean_file": 'mean_file: "mean.binaryproto" crop_size: 3 scale: 2',
}

RECORD_SHAPE = (2, 8, 8)
RECORD_COUNT = 50  # no multiple of the batch, so batches wrap round the end
RANK_BATCH = 4


def data_layer(
    batch_size, options="", source="train_lmdb", transform="scale: 0.01 mean_value: 128"
):
    data = f'data_param {{ source: "{source}" backend: LMDB batch_size: {batch_size} }}'
    return layer("Data", "", "data label", f"{data} transform_param {{ {transform} }} {options}")


def learned(kind, bottom, top, outputs, options="", extra="", name=None):
    field = {"Convolution": "convolution_param", "InnerProduct": "inner_product_param"}[kind]
    fillers = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'
    settings = f"{field} {{ num_output: {outputs} {fillers} {options} }} {extra}"
    return layer(kind, bottom, top, settings, name)


def training_net(batch_size):
    """Has multipliers, a frozen layer and shared weights."""
    multipliers = "param { lr_mult: 1 decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 }"
    return (
        'name: "small"\n'
        + data_layer(batch_size, "include { phase: TRAIN }")
        + data_layer(7, "include { phase: TEST }")
        + learned("Convolution", "data", "conv", 4, "kernel_size: 3", multipliers)
        + layer("ReLU", "conv", "conv", name="relu")
        + layer("Pooling", "conv", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
        + learned("InnerProduct", "pool", "wide", 6)
        + learned("InnerProduct", "wide", "owner", 6, extra='param { name: "tied" }')
        + learned(
            "InnerProduct", "owner", "frozen", 6, extra="param { lr_mult: 0 } param { lr_mult: 0 }"
        )
        + learned("InnerProduct", "frozen", "borrower", 6, extra='param { name: "tied" }')
        + learned("InnerProduct", "borrower", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
        + layer("Accuracy", "score label", "accuracy", "include { phase: TEST }")
    )


SOLVER_COMMON = 'net: "net.prototxt" max_iter: 10 weight_decay: 0.01 solver_mode: CPU display: 1 '
SOLVER_CASES = {
    "sgd": 'base_lr: 0.02 momentum: 0.9 lr_policy: "step" gamma: 0.5 stepsize: 3',
    "nesterov": 'type: "Nesterov" base_lr: 0.02 momentum: 0.8 lr_policy: "exp" gamma: 0.9',
    "adagrad": 'type: "AdaGrad" base_lr: 0.01 delta: 1e-6 lr_policy: "inv" gamma: 0.1 power: 0.75',
    "rmsprop": 'type: "RMSProp" base_lr: 0.002 rms_decay: 0.9 lr_policy: "poly" power: 2',
    "adadelta": 'type: "AdaDelta" base_lr: 1 momentum: 0.95 delta: 1e-6 '
    'lr_policy: "sigmoid" gamma: 0.5 stepsize: 4',
    "adam": 'type: "Adam" base_lr: 0.005 momentum: 0.9 momentum2: 0.99 '
    'lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 2, 7]',
    "clipped": 'base_lr: 0.05 momentum: 0.9 lr_policy: "fixed" clip_gradients: 1.5 iter_size: 2',
    "accumulated_l1": "base_lr: 0.02 momentum: 0.5 "
    'lr_policy: "fixed" iter_size: 3 regularization_type: "L1" average_loss: 4',
    "after_backward": "solver_type: NESTEROV base_lr: 0.02 momentum: 0.9 "
    'lr_policy: "fixed" layer_wise_reduce: false',
}
TESTING = " test_iter: 4 test_interval: 5 test_compute_loss: true "

# The log lines that are compared, and the part of them that is not.
RESULT_LINE = r"(?:Iteration \d| +T\w+ net output|Test loss|Gradient clip| +\[\w+ward\]).*"
SPEED = r" \(\S+ iter/s, \S+s/\d+ iters\)"
