"""The choice of a training net's reducer."""

from mpicaffe.net import Net
from mpicaffe.net.build.backward import backward_work
from mpicaffe.parallel.buckets import plan_buckets
from mpicaffe.parallel.exchange import choose_exchange
from mpicaffe.parallel.gpu_reducer import GpuReducer
from mpicaffe.parallel.mpi_reducer import MpiReducer
from mpicaffe.parallel.reducer import Reducer


def create_reducer(net: Net, bucket_count: int, *, may_shard: bool) -> Reducer:
    """All ranks call this together. It may move the arrays of the net's parameter space.

    `may_shard` says that any rank can update any element for the others.
    """
    context, space = net.context, net.space
    if context.ranks == 1 and not context.transport:
        return Reducer(space)
    work = context.communicator.broadcast(backward_work(net.nodes))  # ranks' shapes may differ
    buckets = plan_buckets(space.spans, work, bucket_count)
    if context.transport:
        return GpuReducer(context, space, buckets)
    return MpiReducer(context, space, buckets, choose_exchange(context, space, may_shard=may_shard))
