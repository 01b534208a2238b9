"""A projection, not a measurement: the efficiency of many ranks, one on each host.

Layer times are measured here on one core, and divided by --speedup to stand for a whole host.
overlap.py holds the model against real runs. It leaves out stragglers and congestion, and
takes the network's own work to be done by an adapter or a spare core.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from harness.link_model import Link, Profile
from harness.runs import run_mpicaffe, steps_for
from harness.workload import prepare

LINKS = {
    "1 Gbit/s, 50 us": Link(1e9, 50e-6),
    "10 Gbit/s, 20 us": Link(10e9, 20e-6),
    "100 Gbit/s, 2 us": Link(100e9, 2e-6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=["resnet20", "resnet50", "caffenet"])
    parser.add_argument("--ranks", type=int, default=256)
    parser.add_argument("--speedup", type=float, nargs="+", default=[1, 16])
    options = parser.parse_args()
    print(f"| net | speed-up | {' | '.join(LINKS)} |\n{'|---' * (2 + len(LINKS))}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            workload, trace = prepare(name, Path(folder)), Path(folder, "trace.json")
            run_mpicaffe(workload, steps_for(workload), flags=[f"--trace={trace}"])
            profile = Profile.read(workload, trace)
            for speedup in options.speedup:
                # A faster host is the same as a slower link.
                links = (
                    replace(
                        link,
                        bits_per_second=link.bits_per_second / speedup,
                        latency=link.latency * speedup,
                    )
                    for link in LINKS.values()
                )
                cells = (f"{profile.efficiency(link, options.ranks):.0%}" for link in links)
                print(f"| {name} | {speedup:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
