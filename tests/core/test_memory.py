"""Blobs that share memory."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpicaffe.core.arena import Arena
from tests.support.nets import benchmark_net, engine, make_net

FLOAT = np.dtype(np.float32)


@given(st.lists(st.integers(-5, 3 << 20), max_size=40))
def test_an_arena_lends_aligned_runs_that_never_overlap_and_joins_them_again(requests):
    arena, lent = Arena(engine()), []
    for count in requests:
        if count < 0 and lent:
            arena.give(lent.pop(count % len(lent)))
        elif count > 0:
            dtype = np.dtype(("float32", "float64", "uint16")[count % 3])
            memory = arena.take(count, dtype)
            assert memory.dtype == dtype
            assert len(memory) == count and memory.ctypes.data % 64 == 0
            assert not any(np.shares_memory(memory, other) for other in lent)
            lent.append(memory)
    for memory in (*lent, np.zeros(3, FLOAT)):
        arena.give(memory)
    free = arena._free_extents
    assert [stop - start for _, start, stop in free] == list(map(len, arena._regions))


def test_a_net_touches_a_fraction_of_its_blobs_memory_and_the_same_in_each_pass(monkeypatch):
    net = make_net(benchmark_net("resnet20"), visible=())
    take, passes = net.pool.take, []

    def noting(count, dtype):
        memory = take(count, dtype)
        first = memory.ctypes.data // 64
        passes[-1].update(range(first, first + memory.nbytes // 64))
        return memory

    monkeypatch.setattr(net.pool, "take", noting)
    for _ in range(3):
        passes.append(set())
        net.forward()
        net.backward()
    storages = {id(blob.values): blob.count for blob in net.blobs.values()}
    # Unshared, each blob has values and a gradient, and each BatchNorm a copy of its input.
    assert 0 < len(passes[2]) * 16 < 1.2 * sum(storages.values())
    assert passes[1] == passes[2]
