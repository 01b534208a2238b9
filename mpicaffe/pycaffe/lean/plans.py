"""The lean plans of a script's net, beside the net's own, which keeps every blob.

Both give the same bits, so that no result depends on which blobs a script has looked at.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.layers.base import Layer
from mpicaffe.net import Net
from mpicaffe.net.node import Node
from mpicaffe.net.plan import Step, make_plan
from mpicaffe.net.plan.lifetimes import with_recomputation, with_releases

_LEAST_GAIN = 1 << 22  # elements; for fewer, copying a solver's weights is not worth its time


class _Group(NamedTuple):
    """A lean step, and the steps of the net's plan that have the same layers."""

    step: Step
    parts: Sequence[Step]

    @property
    def inner(self) -> list[Blob]:
        """The blobs between the parts, which the lean step skips."""
        return [blob for part in self.parts[:-1] for blob in part.writes]

    @property
    def inexact(self) -> list[Blob]:
        """Those of them whose skipping changes the rounding."""
        joints = self.step.routine.exact_joints
        return [
            blob
            for part, following in pairwise(self.parts)
            if not any(is_exact(following.head) for is_exact in joints)
            for blob in part.writes
        ]

    @property
    def skipped(self) -> set[Storage]:
        inner, tops = self.inner, self.step.writes
        values = {blob.values for blob in inner} - {blob.values for blob in tops}  # a Split's
        spoiled = tops if inner and self.step.needs_backward else ()
        return values | {blob.grads for blob in (*inner, *spoiled)}

    @property
    def can_run_twice(self) -> bool:
        step = self.step
        tops = {blob for node in step.nodes for blob in node.top}
        measures = any(node.layer.statistic_count for node in step.nodes)
        return tops.isdisjoint(step.reads) and not (step.needs_backward or step.losses or measures)


class LeanPlans:
    """`plain` has the unfused steps for each step of the net's plan."""

    def __init__(self, net: Net, plain: dict[Step, list[Step]]) -> None:
        recorded = [step for step in net.steps if not all(map(_can_replay, step.nodes))]
        # They run as ever, on blobs that last, and a replay takes their results from a recording.
        self.recorded = {each for step in recorded for each in (step, *plain[step])}
        ends = (blob for step in recorded for blob in step.blobs)
        self.lasting = {*net.outputs.values(), *net.loss_weights, *ends}
        groups = self._find_groups(net)

        lean = [group.step for group in groups]
        self.training = self._unless_recorded(
            lean, with_recomputation(with_releases(lean, self.lasting))
        )
        by_hand: list[Step] = []
        for step, parts in groups:
            # As in the net's own plan: a backward pass by hand may start at any layer.
            by_hand += [each for p in parts for each in plain[p]] if step.needs_backward else [step]
        # By whether the script runs it.
        self.forward = {False: self._forward_only(self.training), True: self._forward_only(by_hand)}
        # A pass that keeps every blob runs these again after their last part, for their rounding.
        self.repeated = {group.parts[-1]: group.step for group in groups if group.inexact}

        steps = [*self.training, *net.steps, *(each for parts in plain.values() for each in parts)]
        kept = {blob.values for step in self.recorded for blob in step.blobs}
        kept |= {blob.values for blob in self.lasting}
        # What a lean pass may lose. A diff that backward does not set is the script's to keep.
        self.values = {blob.values for step in steps for blob in step.blobs} - kept
        self.grads = {blob.grads for blob in _given_gradients(net.nodes) - self.lasting}
        # What it gets wrong or never makes, even if it has memory of its own.
        self.skipped = {storage for group in groups for storage in group.skipped}

    def saves_memory(self, *, trains: bool, is_solvers: bool, recordings: int) -> bool:
        """Whether it spares more values than so many recordings take, at the present shapes."""
        blobs = {blob for step in self.training for node in step.nodes for blob in node.top}
        spared = {blob.values: blob.count for blob in blobs if blob.values in self.values}
        copied = sum(blob.count for step in self.recorded for blob in step.blobs)
        if trains:
            spared |= {blob.grads: blob.count for blob in blobs if blob.grads in self.grads}
            for step in self.training:
                for blob in step.saved:
                    spared.pop(blob.values, None)
        layers = (node.layer for step in self.training for node in step.nodes)
        copied += sum(_changing_count(layer, is_solvers=is_solvers) for layer in layers)
        return sum(spared.values()) > recordings * copied + is_solvers * _LEAST_GAIN

    def _find_groups(self, net: Net) -> list[_Group]:
        """Keep more and more blobs out of the fusions, until all that remain are allowed."""
        owners = {node: step for step in net.steps for node in step.nodes}
        apart = set(self.lasting)
        while True:
            groups = [
                _Group(step, list(dict.fromkeys(owners[node] for node in step.nodes)))
                for step in make_plan(net.nodes, apart, fused=True)
            ]
            faults = {blob for group in groups for blob in self._must_be_made(group)}
            if not faults:
                return [
                    _Group(parts[0], parts) if parts[0] in self.recorded else _Group(step, parts)
                    for step, parts in groups
                ]
            # With all blobs apart, the plan is the net's own.
            apart |= {b for node in net.nodes for b in node.top} if faults <= apart else faults

    def _must_be_made(self, group: _Group) -> list[Blob]:
        step, parts = group
        if sum(len(part.nodes) for part in parts) != len(step.nodes):
            return [blob for node in step.nodes for blob in node.top]
        if step.needs_backward and not self.lasting.isdisjoint(step.writes):
            return group.inner  # the fusion would spoil its top's diff
        return [] if group.can_run_twice else group.inexact

    def _forward_only(self, steps: Sequence[Step]) -> list[Step]:
        alone = [replace(step, needs_backward=False) for step in steps]
        return self._unless_recorded(steps, with_releases(alone, self.lasting))

    def _unless_recorded(self, steps: Sequence[Step], changed: Sequence[Step]) -> list[Step]:
        """A recorded step is the same object in all plans, as a replay does not run it again."""
        pairs = zip(steps, changed, strict=True)
        return [step if step in self.recorded else new for step, new in pairs]


def _can_replay(node: Node) -> bool:
    """Whether a pass follows from its bottoms, its parameters and the cursor, and only writes
    blobs. What a CUDA graph may stand in for does, but for state and other ranks.
    """
    layer = node.layer
    if not (node.bottom and layer.is_built_in and layer.is_capturable):
        return False
    return not (layer.needs_of_ranks() or layer.carried_state())


def _given_gradients(nodes: Iterable[Node]) -> set[Blob]:
    return {
        blob
        for node in nodes
        for blob, wanted in zip(node.bottom, node.propagate_down, strict=True)
        if wanted and node.layer.needs_backward and blob not in node.top
    }


def _changing_count(layer: Layer, *, is_solvers: bool) -> int:
    """Of the weights that a recording must copy."""
    pairs = zip(layer.blobs, layer.param_propagate_down, strict=True)
    return sum(
        blob.count for blob, learns in pairs if (learns and is_solvers) or blob.values.is_held
    )
