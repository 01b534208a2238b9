"""One forward and backward pass, as a solver runs it on the host or on a device."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast

from mpicaffe.core.context import EVERYTHING
from mpicaffe.core.parameters import Span
from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage
from mpicaffe.engines import devices
from mpicaffe.layers.needs import Needs
from mpicaffe.log import log
from mpicaffe.net.net import Net
from mpicaffe.net.places import describe
from mpicaffe.net.plan import Step
from mpicaffe.net.run.eager import OnFinal
from mpicaffe.net.run.graphs import GraphSegment, Segment

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

_MOST_GRAPH_SEGMENTS = 4  # each costs memory, as segments reuse none of each other's


class TrainingPass:
    def __init__(
        self, net: Net, ends_bucket: Callable[[Span], bool], *, debug_info: bool = False
    ) -> None:
        """A CUDA graph stops after each span that `ends_bucket`, so that its sum can begin."""
        self._net, self.segments = net, [Segment(net, net.steps)]
        if not net.context.engine.on_device:
            return
        gpu = cast("CudaEngine", net.context.engine)
        if gpu.precision == "float32" and (faster := devices.faster_precisions(gpu.device)):
            log.info("This GPU trains faster with --precision %s", " or ".join(faster))
        if debug_info or net.debug_info:
            log.info("No CUDA graph is used, because of debug_info")
        elif net.context.visible is EVERYTHING:
            log.info("No CUDA graph is used, because a script may read any blob")
        else:
            self.segments = _segments(net, ends_bucket)

    def run(
        self,
        on_final: OnFinal | None = None,
        *,
        first: bool = True,
        on_loss: Callable[[float], object] | None = None,
    ) -> Any:
        """Returns the loss: a float, or on a device an array that nobody has waited for.

        An iteration's `first` pass finds the gradients cleared. Its last gives `on_final` each
        span of them that is complete. On the host, `on_loss` is called before backward.
        """
        net, kind = self._net, (first, on_final is not None)
        net.context.engine.activate()
        losses = [loss for segment in self.segments for loss in segment.forward(kind)]
        net.end_forward()
        if on_loss and not net.context.engine.on_device:
            on_loss(sum(losses, 0.0))
        net.begin_backward()
        for segment in reversed(self.segments):
            segment.backward(kind, on_final)
        net.end_backward()
        return sum(losses[1:], losses[0]) if losses else 0.0


def _segments(net: Net, ends_bucket: Callable[[Span], bool]) -> list[Segment]:
    """The longest runs of capturable steps become graphs, and the rest runs between them."""
    # Data layers go first, wherever the file has them.
    steps = sorted(net.steps, key=lambda step: not _is_plain_source(step))
    capturable = {step for step in steps if _is_capturable(step, net)}
    for step in steps:
        if step.reads and step not in capturable:
            log.info("The %s runs outside CUDA graphs", describe(step.head.layer.param))
    runs = [list(run) for fits, run in groupby(steps, capturable.__contains__) if fits]
    longest = sorted(runs, key=len, reverse=True)[:_MOST_GRAPH_SEGMENTS]
    if left_out := sum(map(len, runs)) - sum(map(len, longest)):
        log.info("%d more step(s) run outside CUDA graphs, which would cost memory", left_out)
    # The longest keeps the pool that the test nets use too.
    pools = [net.pool, *(Pool(net.context.engine) for _ in longest)]
    eager_pool = pools[-1]
    pool_of = dict.fromkeys(steps, eager_pool)
    pool_of |= {step: pool for run, pool in zip(longest, pools, strict=False) for step in run}
    _assign_pools(steps, pool_of)
    return [
        Segment(net, list(run))
        if pool is eager_pool
        else GraphSegment(net, list(run), pool, ends_bucket, is_last=pool is pool_of[steps[-1]])
        for pool, run in groupby(steps, pool_of.__getitem__)
    ]


def _is_plain_source(step: Step) -> bool:
    return not (step.reads or step.needs_backward) and step.head.layer.is_built_in


def _is_capturable(step: Step, net: Net) -> bool:
    needs = net.sharding.needs.get(step.head, Needs.NOTHING)
    waits_for_ranks = Needs.LABEL_COUNTS in needs and net.cursor.pools_counts
    return not waits_for_ranks and all(node.layer.is_capturable for node in step.nodes)


def _assign_pools(steps: Sequence[Step], pool_of: dict[Step, Pool]) -> None:
    """A storage that steps of different pools use keeps its memory."""
    users: dict[Storage, set[Pool]] = {}
    for step in steps:
        for storage in (s for blob in step.blobs for s in (blob.values, blob.grads) if s.pool):
            users.setdefault(storage, set()).add(pool_of[step])
    for storage, pools in users.items():
        storage.pool = pools.pop() if len(pools) == 1 else None
