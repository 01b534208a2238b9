"""A model of one training step on several hosts, from measured layer times."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.workload import Workload, reference_net
from mpicaffe.net.build.backward import backward_work
from mpicaffe.parallel.buckets import plan_buckets


@dataclass(frozen=True)
class Link:
    bits_per_second: float  # in each direction
    latency: float  # seconds
    processor_time: float = 0  # seconds that each byte of gradient takes from the rank's core

    def all_reduce(self, size: int, ranks: int) -> float:
        """Seconds for a barrier, a reduce-scatter and an all-gather, each by recursive halving."""
        transfer = 2 * (ranks - 1) / ranks * 8 * size / self.bits_per_second
        return 3 * math.ceil(math.log2(ranks)) * self.latency + transfer


@dataclass(frozen=True)
class Profile:
    forward: float  # seconds
    backward: float
    buckets: list[tuple[float, int]]  # when each is ready, in seconds of backward, and its bytes

    @classmethod
    def read(cls, workload: Workload, trace: Path) -> "Profile":
        durations: dict[tuple[str, str], list[float]] = defaultdict(list)
        for event in json.loads(trace.read_text())["traceEvents"]:
            if event["ph"] == "X" and event["pid"] == 0:
                durations[event["cat"], event["name"]].append(event["dur"] / 1e6)
        seconds = {key: statistics.median(values) for key, values in durations.items()}
        net, clock, finished = reference_net(workload), 0.0, {}
        for node in reversed(net.nodes):
            clock += seconds.get(("backward", node.name), 0)
            finished[node.layer.index] = clock
        planned = plan_buckets(net.space.spans, backward_work(net.nodes), net.param.reduce_buckets)
        buckets = [
            (finished[bucket.parameters[-1].layer_index], 4 * (bucket.stop - bucket.start))
            for bucket in planned
        ]
        return cls(
            sum(seconds.get(("forward", node.name), 0) for node in net.nodes), clock, buckets
        )

    def waiting(self, link: Link, ranks: int, *, overlap: bool = True) -> float:
        """Seconds from the end of backward to the end of the exchange."""
        whole = [(self.backward, sum(size for _, size in self.buckets))]
        free = delay = 0.0
        for ready, size in self.buckets if overlap else whole:
            free = max(free, ready + delay) + link.all_reduce(size, ranks)
            delay += link.processor_time * size
        return max(free - self.backward, 0) + link.all_reduce(0, ranks)  # then the loss is averaged

    def efficiency(self, link: Link, ranks: int) -> float:
        alone = self.forward + self.backward
        return alone / (alone + self.waiting(link, ranks))
