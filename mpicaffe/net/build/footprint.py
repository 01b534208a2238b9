"""How much memory a net needs at least, and whether the machine has it."""

import functools
import math
import os
import resource
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpicaffe.core.blob import Blob
from mpicaffe.errors import format_bytes, format_shape, require
from mpicaffe.net.node import Node
from mpicaffe.net.places import LayerError
from mpicaffe.net.plan.routines import Routine


@functools.cache
def memory_limit() -> int:
    """Bytes: the machine's memory, or the lower limit of this process or its batch job."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root = Path("/sys/fs/cgroup", controllers)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int((root / folder.relative_to("/") / name).read_text()))
    return min(limit for limit in limits if limit > 0)


def _limit(node: Node) -> int:
    return node.layer.engine.memory or memory_limit()


def check_blobs(node: Node) -> None:
    for kind, blobs in (("parameter", node.layer.blobs), ("top", node.top)):
        for blob in blobs:
            # Layers loop over the other axes of an empty blob, and make tables along them.
            size = math.prod(filter(None, blob.shape)) * node.layer.engine.dtype.itemsize
            needs = "needs" if blob.count else "is empty, but its other axes span"
            require(
                size <= _limit(node),
                f"its {kind} of shape {format_shape(blob.shape)} {needs} {format_bytes(size)}, "
                f"and there are {format_bytes(_limit(node))} of memory",
            )


def lasting_bytes(routines: Sequence[Routine]) -> list[int]:
    """For each layer: its parameters, with gradient and history if they learn, and those of its
    tops that must last until backward. Other tops share memory, and are not counted.
    """
    lasting: set[Blob] = set()
    for routine in routines:
        if routine.head.layer.needs_backward:
            lasting.update(*routine.saves.select(routine.reads, routine.writes))
    storages = {blob.values for blob in lasting}
    shared: set[str] = set()
    sizes = []
    for node in (node for routine in routines for node in routine.nodes):
        layer, count = node.layer, 0
        names = dict(enumerate(spec.name for spec in layer.param.param))
        for index, blob in enumerate(layer.blobs):
            if names.get(index) not in shared - {""}:
                learns = layer.needs_backward and layer.param_propagate_down[index]
                count += blob.count * (3 if learns else 1)
        shared.update(names.values())
        dtype = layer.engine.dtype
        size = count * dtype.itemsize
        for blob in node.top:
            size += blob.count * (blob.values in storages) * (blob.format.dtype or dtype).itemsize
            storages.discard(blob.values)
        sizes.append(size)
    return sizes


def check_net(routines: Sequence[Routine]) -> None:
    nodes = [node for routine in routines for node in routine.nodes]
    sizes, limit = lasting_bytes(routines), _limit(nodes[0])
    if sum(sizes) > limit:
        raise LayerError(
            nodes[sizes.index(max(sizes))].layer.param,
            f"needs {format_bytes(max(sizes))}, the most in a net that needs at least "
            f"{format_bytes(sum(sizes))}, and there are {format_bytes(limit)} of memory; "
            "a smaller batch_size with a larger iter_size needs less",
        )
