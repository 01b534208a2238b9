"""Running chains of layers in fewer passes over memory.

To add a fusion, subclass `Fusion` and list it in `FUSIONS`.
"""

from collections.abc import Sequence, Set
from itertools import pairwise

from mpicaffe.core.blob import Blob
from mpicaffe.net.node import Node
from mpicaffe.net.plan.batch_norm import (
    BatchNormActivation,
    BatchNormChain,
    BatchNormSumReLU,
    ResidualBlockEnd,
)
from mpicaffe.net.plan.folding import FoldedConvolution
from mpicaffe.net.plan.patterns import passes_gradients_on
from mpicaffe.net.plan.rectified import ConvolutionReLU, ConvolutionReLUPooling, SumReLU
from mpicaffe.net.plan.routines import Routine
from mpicaffe.net.plan.softmax_loss import SoftmaxLoss

# The first that matches is taken.
FUSIONS = (
    FoldedConvolution,
    ConvolutionReLUPooling,
    ConvolutionReLU,
    ResidualBlockEnd,
    BatchNormSumReLU,
    BatchNormActivation,
    BatchNormChain,
    SumReLU,
    SoftmaxLoss,
)


def fuse(nodes: Sequence[Node], visible: Set[Blob]) -> list[Routine]:
    users = [node for node in nodes if not node.layer.is_built_in]
    by_users = {blob for node in users for blob in (*node.bottom, *node.top)}
    seen = {*visible, *by_users}
    chains = [list(nodes[:1])]
    for previous, node in pairwise(nodes):
        # A fusion skips the blob between two layers, and works in the diff of the second's top.
        is_hidden = seen.isdisjoint(previous.top) and by_users.isdisjoint(node.top)
        if _feeds(previous, node) and (node.in_place or is_hidden):
            chains[-1].append(node)
        else:
            chains.append([node])
    routines: list[Routine] = []
    for chain in chains:
        while chain:
            routines.append(_first_routine(chain))
            del chain[: len(routines[-1].nodes)]
    return routines


def _first_routine(chain: Sequence[Node]) -> Routine:
    for fusion in FUSIONS:
        if count := fusion.match(chain):
            return fusion(chain[:count])
    return Routine(chain[:1])


def _feeds(previous: Node, node: Node) -> bool:
    """Whether the one's only result goes to the other alone, and backward treats them alike."""
    return (
        len(previous.top) == 1
        and previous.top[0] in node.bottom
        and not any(previous.loss_weights)
        and node.layer.needs_backward == previous.layer.needs_backward
        and passes_gradients_on(node)
    )
