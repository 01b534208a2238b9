"""How the layers' gradients are grouped into messages."""

from itertools import accumulate, combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpicaffe.core.parameters import Span
from mpicaffe.parallel.buckets import plan_buckets
from tests.support.cases import data_layer, layer
from tests.support.jobs import BASIC, TRAIN
from tests.support.nets import write_job
from tests.support.processes import run


def layers(most):
    """Each one's number of values, and its work, in the order of backward."""
    return st.lists(
        st.tuples(st.integers(1, 1000), st.integers(1, 1000)), min_size=1, max_size=most
    )


def plan(layers, count):
    sizes, costs = zip(*layers, strict=True)
    edges = pairwise(accumulate(sizes, initial=0))
    spans = {index: Span(*pair, (index,)) for index, pair in enumerate(edges)}
    return plan_buckets(spans, dict(enumerate(accumulate(costs))), count)


def end_of_exchange(layers, stops, exchange_time):
    """Simulates one link, in units of backward's time."""
    sizes, costs = zip(*layers, strict=True)
    free = 0
    for first, stop in pairwise([0, *stops]):
        ready = sum(costs[:stop]) / sum(costs)
        free = max(free, ready) + exchange_time * sum(sizes[first:stop]) / sum(sizes)
    return free


@given(layers(20), st.integers(1, 25))
def test_buckets_cover_the_buffer_in_order(layers, count):
    buckets, total = plan(layers, count), sum(size for size, _ in layers)
    assert len(buckets) == min(count, len(layers))
    assert [index for bucket in buckets for index in bucket.parameters] == list(range(len(layers)))
    assert [bucket.start for bucket in buckets] + [total] == [0] + [b.stop for b in buckets]


@given(layers(8), st.integers(1, 4))
def test_no_other_plan_has_a_smaller_worst_delay(layers, count):
    def worst_delay(stops):
        each = range(1, len(layers) + 1)
        return max(
            (end_of_exchange(layers, stops, time) - end_of_exchange(layers, each, time)) / time
            for time in (0.25, 0.5, 1)
        )

    stops = [bucket.parameters[-1] + 1 for bucket in plan(layers, count)]
    others = combinations(range(1, len(layers)), len(stops) - 1)
    least = min(worst_delay([*cuts, len(layers)]) for cuts in others)
    assert worst_delay(stops) == pytest.approx(least, abs=1e-6)


def test_a_net_without_work_or_values_still_gets_its_buckets():
    assert [bucket.parameters for bucket in plan([(0, 0)] * 2, 6)] == [(0,), (1,)]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("slow_at", "last_bucket"), [("first", 16), ("second", 32)])
def test_a_bucket_leaves_before_a_long_stretch_of_backward(slow_at, last_bucket):
    net = data_layer(2)
    for bottom, top in pairwise(["data", "first", "second"]):
        net += layer("Scale", bottom, top)  # 16 values, with padding
        if top == slow_at:
            net += "".join(layer("TanH", top, top, name=f"tanh{index}") for index in range(20))
    net += layer("Scale", "second", "wide", "loss_weight: 1 scale_param { num_axes: -1 }")
    write_job(BASIC + "max_iter: 1", net + "reduce_buckets: 2")
    assert f", {last_bucket} values, by" in run(*TRAIN, ranks=2)
