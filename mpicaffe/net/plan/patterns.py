"""The tests of single layers, from which fusions make their patterns."""

from typing import cast

from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines.operations import Pooling
from mpicaffe.formats import schema
from mpicaffe.layers.batch_norm import BatchNormBase
from mpicaffe.layers.convolution import Convolution
from mpicaffe.layers.eltwise import Eltwise
from mpicaffe.layers.neurons import Activation
from mpicaffe.layers.prelu import PReLU
from mpicaffe.layers.relu import ReLU
from mpicaffe.layers.scale import Bias, Scale
from mpicaffe.layers.split import Split
from mpicaffe.net.node import Node


def is_convolution(node: Node) -> bool:
    """Under any of its names. A user's subclass may have passes of its own."""
    return isinstance(node.layer, Convolution) and node.layer.is_built_in


def is_relu(node: Node) -> bool:
    return type(node.layer) is ReLU and node.layer.param.relu_param.negative_slope == 0


def is_other_activation(node: Node) -> bool:
    """One whose slope can be told from its input, besides the plain ReLU."""
    layer = node.layer
    if isinstance(layer, Activation):
        return layer.is_built_in and layer.function not in ("sigmoid", "tanh", "abs")
    return type(layer) in (ReLU, PReLU) and not is_relu(node)


def is_sum(node: Node) -> bool:
    is_sum = type(node.layer) is Eltwise and node.layer.is_plain_sum
    return is_sum and node.top[0] not in node.bottom and passes_gradients_on(node)


def is_norm(node: Node) -> bool:
    norm = node.layer
    if not (isinstance(norm, BatchNormBase) and norm.is_built_in and passes_gradients_on(node)):
        return False
    # With a gain of its own it leaves its top's diff alone, where a ReLU would mask it.
    return not (norm.is_affine and norm.context.visible is EVERYTHING and not node.in_place)


def is_norm_without_gain(node: Node) -> bool:
    return is_norm(node) and not cast(BatchNormBase, node.layer).is_affine


def is_norm_that_activates(node: Node) -> bool:
    return is_norm(node) and cast(BatchNormBase, node.layer).op.can_activate


def is_bare_norm_that_activates(node: Node) -> bool:
    return is_norm_that_activates(node) and is_norm_without_gain(node)


def is_norm_of_sums(node: Node) -> bool:
    norm = cast(BatchNormBase, node.layer)
    trains = is_norm(node) and norm.needs_backward and norm.phase == schema.TRAIN
    return trains and norm.op.can_differentiate_sum and not norm.group_size


def is_bare_norm_of_sums(node: Node) -> bool:
    return is_norm_of_sums(node) and is_norm_without_gain(node)


def is_shared_in_two(node: Node) -> bool:
    is_pair = type(node.layer) is Split and len(node.top) == 2
    return is_pair and not any((*node.layer.top_is_overwritten, *node.loss_weights))


def is_channel_scale(node: Node) -> bool:
    return (
        type(node.layer) is Scale
        and len(node.bottom) == 1 == len(node.layer.blobs[0].shape)
        and node.bottom[0].axis(node.layer.param.scale_param.axis) == 1
    )


def is_fixed_by_channel(node: Node) -> bool:
    """Whether it multiplies and shifts each channel by numbers that the batch has no part in."""
    layer = node.layer
    if isinstance(layer, BatchNormBase):
        return is_norm(node) and not layer.measures
    if type(layer) is Bias and len(node.bottom) == 1 == len(layer.blobs[0].shape):
        return node.bottom[0].axis(layer.param.bias_param.axis) == 1
    return is_channel_scale(node)


def is_max_pooling(node: Node) -> bool:
    """Of any number of axes, with a backward pass."""
    op, learns = node.layer.op, node.layer.is_built_in and node.layer.needs_backward
    return learns and len(node.top) == 1 and isinstance(op, Pooling) and op.spec.method == "max"


def passes_gradients_on(node: Node) -> bool:
    return all(wanted == node.layer.needs_backward for wanted in node.propagate_down)
