"""Keeping each value for as long as a step needs it, and no longer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.layers import python
from mpicaffe.layers.base import Blobs
from mpicaffe.net.plan.steps import Step


def with_private_copies(steps: Sequence[Step]) -> list[Step]:
    """A step that saves a value which is overwritten in place works on a blob of its own."""
    last_writer = {blob: step for step in steps for blob in step.writes}

    def protected(step: Step) -> Step:
        # A user's layer gets its own blobs, overwritten as they are in Caffe.
        if not step.saved or isinstance(step.head.layer, python.Python | python.Layer):
            return step
        if not step.reads:  # a source's tops may hold what the caller put there
            return step
        saves = step.routine.saves
        inputs, outputs = saves.select(step.reads, step.writes)
        bottom = _with_copies(step.reads, [blob for blob in inputs if blob in step.writes])
        top = _with_copies(step.writes, [blob for blob in outputs if last_writer[blob] is not step])
        inputs, outputs = saves.select(bottom, top)
        return replace(step, bottom=bottom, top=top, saved=[*inputs, *outputs])

    return [protected(step) for step in steps]


def with_releases(steps: Sequence[Step], lasting: Iterable[Blob]) -> list[Step]:
    """The last step to use a storage frees it, unless its blob is one of the `lasting`."""
    forward: dict[Step, list[Storage]] = defaultdict(list)
    backward: dict[Step, list[Storage]] = defaultdict(list)
    last_use = {blob.values: forward[step] for step in steps for blob in step.blobs}
    for step in reversed(steps):
        if step.needs_backward:
            used = [blob.values for blob in step.saved] + [blob.grads for blob in step.blobs]
            last_use |= dict.fromkeys(used, backward[step])
    kept = {storage for blob in lasting for storage in (blob.values, blob.grads)}
    for storage, freed in last_use.items():
        if storage not in kept:
            freed.append(storage)
    return [
        replace(step, freed_after_forward=forward[step], freed_after_backward=backward[step])
        for step in steps
    ]


def with_recomputation(steps: Sequence[Step]) -> list[Step]:
    """A top that is cheap to make is freed in forward, and made again when backward needs it."""
    last_user = {blob.values: step for step in steps for blob in step.blobs}
    last_writer = {blob: step for step in steps for blob in step.writes}
    pooled = {storage for step in steps for storage in step.freed_after_backward}
    savers: dict[Storage, list[Step]] = defaultdict(list)
    for step in steps:
        for blob in step.saved:
            savers[blob.values].append(step)
    freed = {step: list(step.freed_after_forward) for step in steps}
    recomputed: dict[Step, list[Step]] = defaultdict(list)
    for step in steps:
        if not (step.needs_backward and step.routine.can_recompute):
            continue
        top = step.writes[0]
        is_final = top.values in pooled and last_writer[top] is step
        if is_final and all(saver.routine.saves.rereads for saver in savers[top.values]):
            freed[last_user[top.values]].append(top.values)
            recomputed[savers[top.values][-1]].append(step)
    return [
        replace(step, freed_after_forward=freed[step], recomputed=recomputed[step])
        for step in steps
    ]


def _with_copies(blobs: Blobs, overwritten: Blobs) -> Blobs:
    if not overwritten:
        return blobs
    return [_private_copy(blob) if blob in overwritten else blob for blob in blobs]


def _private_copy(blob: Blob) -> Blob:
    copy = Blob(blob.engine)
    copy.grads = blob.grads
    copy.reshape_like(blob)
    return copy
