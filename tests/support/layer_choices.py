"""Seeded random shapes and options for each layer type.

The bottoms' names say what they hold: see layer_draws.py. This too runs under Python 3.7.
"""

import zlib
from collections import namedtuple

import numpy as np

# `bottoms` maps names to shapes. `weighed` tops are multiplied by random weights and summed into
# the loss; `others` are only compared.
Case = namedtuple("Case", "kind options bottoms weighed others", defaults=("y", ""))

MATRIX_FILE, MATRIX = "gains.binaryproto", np.arange(1.0, 10).reshape(1, 1, 3, 3) % 4 / 3


class Dice:
    def __init__(self, name):
        self.random = np.random.RandomState(zlib.crc32(name.encode()))

    def integer(self, least, most):
        return int(self.random.randint(least, most + 1))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def shape(self, fewest_axes=1, most_axes=4, least=1, most=4):
        axes = self.pick(most_axes, self.integer(fewest_axes, most_axes))
        return self.sizes(axes, least, most)

    def sizes(self, axes, least, most):
        return [self.integer(least, most) for _ in range(axes)]

    def image(self, least=3, most=6):
        return [self.integer(1, 2), self.integer(2, 3), *self.sizes(2, least, most)]

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)


def block(field, **options):
    """Options that are None are left out."""
    text = " ".join(f"{key}: {value}" for key, value in options.items() if value is not None)
    return f"{field}_param {{ {text} }}"


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


def neuron(kind, bottom="x", **choices):
    def draw(dice):
        options = {key: dice.pick(*values) for key, values in choices.items()}
        return Case(kind, block(kind.lower(), **options) if options else "", {bottom: dice.shape()})

    return draw


def windows(kind):
    def draw(dice):
        spatial, group, leading = dice.pick(2, 2, 2, 1, 3), dice.pick(1, 2), dice.pick(1, 1, 2)
        options = {
            "kernel_size": dice.sizes(spatial, 1, 3 if spatial < 3 else 2),
            "stride": dice.sizes(spatial, 1, 2),
            "pad": dice.integer(0, 1),
            "dilation": dice.pick(None, dice.sizes(spatial, 1, 2)),
            "axis": leading,
        }
        least = 3 if kind == "Deconvolution" or spatial == 3 else 5
        shape = [*dice.sizes(leading, 1, 2), group * dice.integer(1, 2)]
        shape += dice.sizes(spatial, least, least + (spatial < 3))
        if kind != "Im2col":
            outputs, bias = group * dice.integer(1, 2), dice.pick(True, False)
            options.update(num_output=outputs, group=group, bias_term=bias)
        return Case(kind, block("convolution", **options), {"x": shape})

    return draw


def pooling(methods, mask=""):
    def draw(dice):
        h, w = dice.sizes(2, 2, 3)
        options = {"kernel_h": h, "kernel_w": w, "stride": dice.integer(1, 2)}
        options.update(pad=dice.integer(0, 1), pool=dice.pick(*methods))
        return Case("Pooling", block("pooling", **options), {"x": dice.image()}, "y", mask)

    return draw


def spp(dice):
    options = block("spp", pyramid_height=dice.integer(1, 3), pool=dice.pick("MAX", "AVE"))
    return Case("SPP", options, {"x": [dice.integer(1, 2), 2, dice.pick(4, 6, 7), dice.pick(4, 8)]})


def lrn(dice):
    region = dice.pick("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    options = block("lrn", local_size=3, beta=dice.pick(0.75, 0.5), norm_region=region)
    return Case("LRN", options, {"x": dice.image(3, 4)})


def mvn(dice):
    flags = {key: dice.pick(True, False) for key in ("normalize_variance", "across_channels")}
    shape = dice.shape(2 if flags["across_channels"] else 3, least=3)
    return Case("MVN", block("mvn", **flags), {"x": shape})


def inner_product(dice):
    shape, flags = dice.shape(), {key: dice.pick(True, False) for key in ("transpose", "bias_term")}
    options = block("inner_product", num_output=dice.integer(1, 3), axis=dice.axis(shape), **flags)
    return Case("InnerProduct", options, {"x": shape})


def prelu(dice):
    options = block("prelu", channel_shared=dice.pick(True, False))
    return Case("PReLU", options, {"x": dice.shape(2)})


def broadcast(kind):
    def draw(dice):
        bottoms = {"x": dice.shape()}
        axis = dice.integer(0, len(bottoms["x"]) - 1)
        span = dice.integer(0, len(bottoms["x"]) - axis)
        options = {"axis": axis, "num_axes": dice.pick(span, -1)}
        if dice.pick(True, False):
            bottoms["z"], options["num_axes"] = bottoms["x"][axis : axis + span], None
        elif kind == "Scale":
            options["bias_term"] = dice.pick(True, False)
        return Case(kind, block(kind.lower(), **options), bottoms)

    return draw


def eltwise(dice):
    bottoms = dict.fromkeys("xzw"[: dice.integer(2, 3)], dice.shape())
    operation = dice.pick("SUM", "PROD", "MAX")
    coefficients = dice.sizes(len(bottoms), -2, 2) if operation == "SUM" else None
    return Case("Eltwise", block("eltwise", operation=operation, coeff=coefficients), bottoms)


def along_an_axis(kind, **choices):
    def draw(dice):
        shape, options = dice.shape(), {key: dice.pick(*values) for key, values in choices.items()}
        axis, bottoms = dice.axis(shape), {"x": shape}
        if kind == "Concat":
            bottoms["z"] = resized(shape, axis, dice.integer(1, 3))
        options = block(kind.lower(), axis=axis, **options)
        if kind == "Reduction" and axis % len(shape) == 0:
            return Case(kind, options + " loss_weight: 0.7", bottoms, "", "y")
        return Case(kind, options, bottoms)

    return draw


def argmax(dice):
    shape = dice.shape(2, least=2)
    axis, values = dice.pick(None, dice.axis(shape)), dice.pick(True, False)
    options = block("argmax", axis=axis, top_k=dice.integer(1, 2), out_max_val=values)
    return Case("ArgMax", options, {dice.pick("fixed", "label"): shape}, "", "y")  # labels tie


def threshold(dice):
    options = block("threshold", threshold=dice.pick(None, 1, -0.3))
    return Case("Threshold", options, {dice.pick("fixed", "label"): dice.shape()}, "", "y")


def flatten(dice):
    shape = dice.shape()
    axis = dice.integer(0, len(shape) - 1)
    end = dice.integer(axis, len(shape) - 1) - dice.pick(0, len(shape))
    return Case("Flatten", block("flatten", axis=axis, end_axis=end), {"x": shape})


def reshape(dice):
    shape = dice.sizes(4, 1, 3)
    start = dice.integer(0, 3)
    span = dice.integer(0, 4 - start)
    sizes = dice.pick([-1], [0, 1, -1], [1, *shape[start : start + span][::-1]]) if span else [1]
    axis, axes = dice.pick(start, start - 5), -1 if start + span == 4 else span
    options = f"reshape_param {{ shape {{ dim: {sizes} }} axis: {axis} num_axes: {axes} }}"
    return Case("Reshape", options, {"x": shape})


def slices(dice):
    shape = dice.shape(most=3)
    axis, points = dice.axis(shape), dice.pick(None, [1, dice.integer(2, 5)])
    where = dice.pick({"axis": axis}, {"slice_dim": axis % len(shape)})
    options = block("slice", slice_point=points, **where)
    return Case("Slice", options, {"x": resized(shape, axis, 6)}, "y y2", "unused")


def crop(dice):
    shape = dice.shape(2, least=3)
    axis = dice.axis(shape)
    offset = dice.pick(None, 1, dice.sizes(len(shape[axis:]), 0, 1))
    bottoms = {"x": shape, dice.pick("z", "fixed"): dice.sizes(len(shape), 1, 2)}
    return Case("Crop", block("crop", axis=axis, offset=offset), bottoms)


def embed(dice):
    options = block("embed", input_dim=4, num_output=dice.integer(1, 4), bias_term=dice.pick(0, 1))
    return Case("Embed", options, {"label": dice.shape(most_axes=2)})


def batch_reindex(dice):
    return Case("BatchReindex", "", {"x": [3, *dice.shape()[1:]], "label": [dice.integer(1, 5)]})


def filters(dice):
    batch = dice.integer(3, 4)
    bottoms = {name: [batch, *dice.shape(most=3)[1:]] for name in "xz"}
    bottoms["mark"] = [batch, *[1] * dice.integer(0, 3)]
    return Case("Filter", "loss_weight: [0.5, 2]", bottoms, "", "y y2")


def loss(kind, options, bottoms):
    return Case(kind, options + " loss_weight: 0.7", bottoms, "", "y")


def loss_options(dice):
    mode = dice.pick(None, "FULL", "VALID", "BATCH_SIZE", "NONE")
    return block("loss", ignore_label=dice.pick(None, 2), normalization=mode)


def class_scores(dice, bottom="x"):
    shape = dice.shape(2, most=3)
    axis = dice.integer(1, len(shape) - 1)
    return axis, {bottom: resized(shape, axis, 3), "label": resized(shape, axis, 1)}


def softmax_loss(dice):
    axis, bottoms = class_scores(dice)
    return loss("SoftmaxWithLoss", block("softmax", axis=axis) + loss_options(dice), bottoms)


def infogain_loss(dice):
    axis, bottoms = class_scores(dice)
    source = dice.pick(None, f'"{MATRIX_FILE}"')
    bottoms.update({} if source else {"fixed": [3, 3]})
    options = block("infogain_loss", axis=axis, source=source) + loss_options(dice)
    return loss("InfogainLoss", options, bottoms)


def accuracy(dice):
    axis, bottoms = class_scores(dice, "fixed")
    options = block("accuracy", axis=axis, top_k=dice.integer(1, 2))
    return Case("Accuracy", options, bottoms, "", "y per_class")


def flat_loss(kind, bottom, *options):
    def draw(dice):
        batch = dice.integer(1, 4)
        bottoms = {bottom: [batch, 3, *dice.shape(most_axes=3, most=2)[1:]], "label": [batch]}
        return loss(kind, dice.pick("", *options), bottoms)

    return draw


def sigmoid_loss(dice):
    shape = dice.shape()
    options = dice.pick(loss_options(dice), block("loss", normalize=True, ignore_label=0))
    return loss("SigmoidCrossEntropyLoss", options, {"x": shape, "target": shape})


def contrastive_loss(dice):
    shape = [dice.integer(3, 6), dice.integer(2, 4), *dice.pick([], [1, 1])]
    options = block("contrastive_loss", margin=dice.pick(1.5, 3), legacy_version=dice.pick(0, 1))
    return loss("ContrastiveLoss", options, {"x": shape, "z": shape, "mark": shape[:1]})


def recurrent(kind, states):
    def draw(dice):
        steps, streams, units = dice.sizes(3, 1, 3)
        exposed = states if dice.pick(True, False) else []
        bottoms = {"x": [steps, streams, *dice.shape(most_axes=2, most=3)]}
        bottoms["mark"] = [steps, streams]
        bottoms.update(dice.pick({}, {"z": [streams, *dice.shape(most_axes=3, most=2)]}))
        bottoms.update({f"fixed_{state}": [1, streams, units] for state in exposed})
        options = block("recurrent", num_output=units, expose_hidden=bool(exposed))
        return Case(kind, options, bottoms, "y", " ".join(exposed))

    return draw


def lstm_unit(dice):
    streams, units = dice.sizes(2, 1, 4)
    bottoms = {"x": [1, streams, units], "z": [1, streams, 4 * units], "mark": [1, streams]}
    return Case("LSTMUnit", "", bottoms, "y y2")


AFFINE = {"scale": (None, 0.5, 2), "shift": (None, 0.3)}
DRAWERS = {
    "AbsVal": neuron("AbsVal"),
    "Accuracy": accuracy,
    "ArgMax": argmax,
    "BNLL": neuron("BNLL"),
    "BatchReindex": batch_reindex,
    "Bias": broadcast("Bias"),
    "Concat": along_an_axis("Concat"),
    "ContrastiveLoss": contrastive_loss,
    "Convolution": windows("Convolution"),
    "Crop": crop,
    "Deconvolution": windows("Deconvolution"),
    "ELU": neuron("ELU", alpha=(None, 0.4, -2)),
    "Eltwise": eltwise,
    "Embed": embed,
    "EuclideanLoss": lambda dice: loss("EuclideanLoss", "", dict.fromkeys("xz", dice.shape())),
    "Exp": neuron("Exp", base=(None, 2, 0.5), **AFFINE),
    "Filter": filters,
    "Flatten": flatten,
    "HingeLoss": flat_loss("HingeLoss", "x", block("hinge_loss", norm="L2")),
    "Im2col": windows("Im2col"),
    "InfogainLoss": infogain_loss,
    "InnerProduct": inner_product,
    "LRN": lrn,
    "LSTM": recurrent("LSTM", ["h", "c"]),
    "LSTMUnit": lstm_unit,
    "Log": neuron("Log", "positive", base=(None, 10, 0.5), **AFFINE),
    "MVN": mvn,
    "MultinomialLogisticLoss": flat_loss("MultinomialLogisticLoss", "positive"),
    "PReLU": prelu,
    "Pooling": pooling(["MAX", "AVE"]),
    "Pooling with mask": pooling(["MAX"], "mask"),
    "Power": neuron("Power", "positive", power=(None, 0.5, -1, 2.5), **AFFINE),
    "Power of any sign": neuron("Power", power=(0, 2, 3), scale=(None, 0, -2), shift=(None, 1)),
    "RNN": recurrent("RNN", ["h"]),
    "ReLU": neuron("ReLU", negative_slope=(None, 0.1)),
    "Reduction": along_an_axis(
        "Reduction", operation=("SUM", "ASUM", "SUMSQ", "MEAN"), coeff=(None, -1.5)
    ),
    "Reshape": reshape,
    "SPP": spp,
    "Scale": broadcast("Scale"),
    "Sigmoid": neuron("Sigmoid"),
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "Slice": slices,
    "Softmax": along_an_axis("Softmax"),
    "SoftmaxWithLoss": softmax_loss,
    "TanH": neuron("TanH"),
    "Threshold": threshold,
    "Tile": along_an_axis("Tile", tiles=(1, 2, 3)),
}
