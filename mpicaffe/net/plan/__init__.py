"""How a net's layers will run: a list of steps, which functions turn into a better list."""

from collections.abc import Collection, Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import EVERYTHING, Everything
from mpicaffe.net.node import Node
from mpicaffe.net.plan.fusions import fuse
from mpicaffe.net.plan.lifetimes import with_private_copies, with_recomputation, with_releases
from mpicaffe.net.plan.routines import Routine
from mpicaffe.net.plan.steps import Step

__all__ = ["Step", "make_plan"]


def make_plan(
    nodes: Sequence[Node], visible: Collection[Blob] | Everything, *, fused: bool
) -> list[Step]:
    """`visible` are the blobs that are read between passes. Inputs always are."""
    if visible is EVERYTHING:
        lasting = {blob for node in nodes for blob in node.top}
    else:
        lasting = {*visible, *(blob for node in nodes if not node.bottom for blob in node.top)}
    routines = fuse(nodes, lasting) if fused else [Routine([node]) for node in nodes]
    steps = with_private_copies([Step.of(routine) for routine in routines])
    return steps if visible is EVERYTHING else with_recomputation(with_releases(steps, lasting))
