"""Small nets that give the cheap layers channels-last blobs, in 16 bits where there are any."""

from tests.support.cases import inputs, layer

WIDE, TALL, ODD = (3, 264, 5, 4), (2, 24, 31, 29), (2, 5, 7, 3)
BIAS = "scale_param { bias_term: true }"
ACTIVATIONS = {
    **dict.fromkeys(("Sigmoid", "TanH", "BNLL", "AbsVal"), ""),
    "HardSwish": "",
    "Swish": "swish_param { beta: 0.7 }",
    "ELU": "elu_param { alpha: 0.4 }",
    "Clip": "clip_param { min: -0.5 max: 0.75 }",
}


def images(shape, names="x", **others):
    """Pooling of one pixel changes only the format."""
    text = inputs(**{f"{name}_given": shape for name in names.split()}, **others)
    pooling = "pooling_param { kernel_size: 1 }"
    return text + "".join(
        layer("Pooling", f"{name}_given", name, pooling) for name in names.split()
    )


def _eltwise(options):
    return images(WIDE, "a b c") + layer("Eltwise", "a b c", "y", f"eltwise_param {{ {options} }}")


def _lrn(shape, options, top="y"):
    return images(shape) + layer("LRN", "x", top, f"lrn_param {{ {options} }}", name="lrn")


CASES = {
    "activations": images((2, 8, 3, 3))
    + "".join(layer(kind, "x", kind, options) for kind, options in ACTIVATIONS.items()),
    "scale": images(WIDE) + layer("Scale", "x", "y", BIAS),
    "scale_of_many_rows": images(TALL) + layer("Scale", "x", "x", BIAS, name="scale"),
    "scale_of_each_image": images(ODD, gate=ODD[:1])
    + layer("Scale", "x gate", "y", "scale_param { axis: 0 bias_term: true }"),
    "excitation": images(TALL, gate=TALL[:2])
    + layer("Scale", "x gate", "y", "scale_param { axis: 0 }"),
    "bias": images(TALL) + layer("Bias", "x", "y"),
    "prelu": images(WIDE) + layer("PReLU", "x", "x", name="prelu"),
    "shared_prelu": images(TALL) + layer("PReLU", "x", "y", "prelu_param { channel_shared: true }"),
    "axpy": images(WIDE, "x z", a=(*WIDE[:2], 1, 1)) + layer("Axpy", "a x z", "y"),
    "deconvolution": images((2, 8, 9, 8))
    + layer("Deconvolution", "x", "y", "convolution_param { num_output: 16 kernel_size: 2 }"),
    "product": _eltwise("operation: PROD"),
    "maximum": _eltwise("operation: MAX"),
    "weighted_sum": _eltwise("coeff: [0.5, -1, 2]"),
    "slice_and_crop": images((2, 24, 5, 4), like=(2, 8, 3, 2))
    + layer("Slice", "x", "y z", "slice_param { slice_point: 8 }")
    + layer("Crop", "z like", "w", "crop_param { offset: 1 }"),
    "shuffle": images((2, 24, 5, 4))
    + layer("ShuffleChannel", "x", "y", "shuffle_channel_param { group: 3 }"),
    "lrn": _lrn((2, 96, 5, 4), "local_size: 5 alpha: 2"),
    "lrn_wider_than_a_block": _lrn((1, 257, 2, 2), "local_size: 5 alpha: 2"),
    "lrn_in_place": _lrn((2, 16, 9, 8), "local_size: 3 alpha: 2 beta: 0.6 k: 2", top="x"),
}
