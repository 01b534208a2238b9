"""The stand-in for a GPU catches the mistakes that it is there to catch."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from tests.support.fake_gpu import machine, namespace, nccl
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401

pytestmark = needs_compiler
cupy = namespace.MODULES["cupy"]
FAULTY = """
#define KERNEL extern "C" __global__ void
KERNEL missing_barrier(int barrier, float* y) {
  __shared__ float first;
  first = 0;
  __syncthreads();
  if (threadIdx.x == 0) first = 1;
  if (barrier) __syncthreads();
  y[threadIdx.x] = first;
}
KERNEL divergent(int thread, float* y) { if (threadIdx.x == thread) __syncthreads(); }
KERNEL overrun(int offset, float* y) { y[threadIdx.x + offset] = 0; }
"""


def launch(name, number):
    y = cupy.zeros(4, np.float32)
    cupy.RawModule(code=FAULTY).get_function(name)((1,), (4,), (number, y))
    return y.get()


def test_a_missing_barrier_shows_in_one_thread_order_only():
    def is_right(order, barrier):
        machine.thread_order = order
        return launch("missing_barrier", np.int32(barrier)).all()

    assert [is_right(order, barrier) for barrier in (1, 0) for order in (1, -1)] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "number", "message"),
    [
        ("divergent", np.int32(0), "only some threads"),
        ("divergent", np.int32(2), "only some threads"),
        ("overrun", np.int32(1), "out of bounds"),
        ("overrun", np.int64(0), "another type"),
        ("overrun", 0, "CuPy would pass"),
    ],
)
def test_faulty_kernels_and_arguments_are_caught(name, number, message):
    with pytest.raises(AssertionError, match=message):
        launch(name, number)


def test_a_stream_must_wait_for_what_it_reads():
    x, written = cupy.ones(4), cupy.cuda.Event()
    written.record()
    with cupy.cuda.Stream(non_blocking=True), pytest.raises(AssertionError, match="a race"):
        x.sum()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.wait_event(written)
        assert float(x.sum()) == 4


@pytest.mark.parametrize("ending", ["summed", "aborted"])
def test_a_collective_holds_up_its_stream_until_it_ends(ending):
    def join(rank):
        cupy.cuda.runtime.setDevice(rank)
        return nccl.NcclCommunicator(2, name, rank), cupy.cuda.Stream(non_blocking=True)

    def reduce(group, stream):
        with stream:
            x = cupy.ones(2)
            group.allReduce(x.data.ptr, x.data.ptr, 2, nccl.NCCL_FLOAT64, nccl.NCCL_SUM, stream.ptr)
            return x * 10

    name = nccl.get_unique_id()
    with ThreadPoolExecutor(1) as other:
        second = other.submit(join, 1)
        first = join(0)
        result = reduce(*first)
        freeing = other.submit(cupy.get_default_memory_pool().free_all_blocks)
        is_held_up = not wait([freeing], 0.1).done
        if ending == "summed":
            reduce(*second.result())
        else:
            first[0].abort()
    assert is_held_up and result.get(first[1]).tolist() == [20 if ending == "summed" else 10] * 2


def test_a_graph_runs_only_when_launched_and_owns_no_memory():
    x, stream = cupy.ones(2), cupy.cuda.Stream(non_blocking=True)

    def record():
        stream.begin_capture()
        with stream:
            x[...] = x * 2
        return stream.end_capture()

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        graph = record()
    graph.launch()
    graph.launch()
    assert x.tolist() == [4, 4]
    with pytest.raises(AssertionError, match="has been freed"):
        record().launch()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + np.ones(2),
        lambda x: cupy.add(x, [1, 2]),
        lambda x: np.asarray(x),
        lambda x: x.__setitem__(..., np.ones(2)),
        lambda x: x.sum(where=x > 0),
        lambda x: x.max(initial=0),
        lambda x: cupy.clip(x, 0),
        lambda x: cupy.errstate,
        lambda x: cupy.zeros(2, np.uint16) * 2,
    ],
)
def test_what_cupy_refuses_is_refused(misuse):
    with pytest.raises((TypeError, ValueError, AttributeError, AssertionError)):
        misuse(cupy.ones(2))
