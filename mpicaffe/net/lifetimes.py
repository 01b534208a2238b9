"""When each blob's memory can go back to the pool, in a net whose inner blobs nobody reads."""

from collections.abc import Iterable, Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.layers.convolution import Convolution
from mpicaffe.net.steps import Step


def plan_releases(steps: Sequence[Step], kept: Iterable[Blob], pool: Pool) -> None:
    """Give every storage to the step that uses it last. Inputs and `kept` blobs stay whole."""
    last_use: dict[Storage, list[Storage]] = {}
    for step in steps:
        for blob in (*step.head.bottom, *step.head.top):
            last_use[blob.values] = step.after_forward
    last_forward_use = dict(last_use)
    readers: dict[Storage, list[Step]] = {}
    for step in reversed(steps):
        if step.needs_backward:
            for blob in step.backward_reads():
                last_use[blob.values] = step.after_backward
                readers.setdefault(blob.values, []).append(step)
            for blob in (*step.head.bottom, *step.head.top):
                last_use[blob.grads] = step.after_backward
    inputs = [blob for step in steps if not step.head.bottom for blob in step.head.top]
    whole = {storage for blob in (*kept, *inputs) for storage in (blob.values, blob.grads)}
    for storage, releases in last_use.items():
        if storage not in whole:
            storage.pool = pool
            releases.append(storage)
    for step in steps:
        if not step.can_repeat or (top := step.head.top[0].values) in whole:
            continue
        # Other layers hold on to the array that they saw in forward.
        if {type(reader.head.layer) for reader in readers.get(top, [])} == {Convolution}:
            last_forward_use[top].append(top)
            readers[top][0].before_backward.append(step)
