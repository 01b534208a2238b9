"""Programs that take turns on one net, each in the fastest of its variants."""

import argparse
import statistics
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from harness.runs import thread_limits
from harness.torch_layers import write_description
from harness.turns import Job, frozen
from harness.workload import GROUPS, Workload

LAYOUTS = ("contiguous_format", "channels_last")
_TRIAL = 2  # turns that every variant gets
_OUTRUN = 1.25  # a variant that another beats by this much in each of those is dropped


@dataclass
class Variant:
    name: str
    start: AbstractContextManager[Job]
    batches: int = 1  # in a step
    speeds: list[float] = field(default_factory=list)  # batches per second, in each turn
    peak_megabytes: float = 0

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds)

    def over(self, other: "Variant") -> float:
        return statistics.median(a / b for a, b in zip(self.speeds, other.speeds, strict=True))


def add_turn_flags(parser: argparse.ArgumentParser, turns: int) -> None:
    parser.add_argument("--turns", type=int, default=turns, help="of about half a second")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")


def add_compiled_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compiled",
        action="append",
        default=[],
        choices=LAYOUTS,
        help="try torch.compile in this layout too; may be repeated",
    )


def torch_variants(
    workload: Workload,
    steps: int,
    cores: Sequence[int],
    python: str,
    mode: str = "eager",
    layouts: Iterable[str] = LAYOUTS,
) -> list[Variant]:
    """In each layout, one process with a thread on each core, and a rank on each."""
    description, variants = write_description(workload), []
    for layout in layouts:
        for ranks in {1, len(cores)}:
            arguments = map(str, (description, layout, mode, steps, ranks))
            command = [python, "-m", "harness.torch_peer", *arguments]
            env = {"PYTHONPATH": str(Path(__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
            job = frozen(command, workload, steps, cores, env | thread_limits(len(cores) // ranks))
            name = f"{mode}, {layout}" + f", {ranks} ranks" * (ranks > 1)
            variants.append(Variant(name, job, ranks))
    return variants


def race(
    programs: Mapping[str, list[Variant]], turns: int, *, cpu_time: bool = False
) -> dict[str, Variant]:
    """Each program's fastest variant. All of those have taken the same turns."""
    with ExitStack() as stack:
        everyone = [variant for variants in programs.values() for variant in variants]
        jobs = {id(variant): stack.enter_context(variant.start) for variant in everyone}
        for turn in range(turns):
            if turn == _TRIAL:
                programs = {name: _contenders(variants) for name, variants in programs.items()}
            for variants in programs.values():
                for variant in variants:
                    job = jobs[id(variant)]
                    variant.speeds.append(variant.batches * job.take_turn(cpu_time=cpu_time))
                    variant.peak_megabytes = job.peak_megabytes()
    return {name: fastest(variants) for name, variants in programs.items() if variants}


def fastest(variants: Iterable[Variant]) -> Variant:
    return max(variants, key=lambda variant: variant.speed)


def _contenders(variants: list[Variant]) -> list[Variant]:
    def is_outrun(slow: Variant, fast: Variant) -> bool:
        return all(_OUTRUN * a < b for a, b in zip(slow.speeds, fast.speeds, strict=True))

    return [each for each in variants if not any(is_outrun(each, other) for other in variants)]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def print_means(columns: Mapping[str, Mapping[str, float]]) -> None:
    """A table of each column's ratios, which are by net, summed up for each group of nets."""
    print()
    print_header("geometric mean and range", *columns)
    everything = list(dict.fromkeys(net for ratios in columns.values() for net in ratios))
    for group, nets in (*GROUPS.items(), ("all", everything)):
        if set(nets) <= set(everything):
            print_row(f"{group} ({len(nets)})", *(_mean(each, nets) for each in columns.values()))


def _mean(ratios: Mapping[str, float], nets: Sequence[str]) -> str:
    values = [ratios[net] for net in nets if net in ratios]
    if not values:
        return ""
    text = f"{statistics.geometric_mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"
    return text + f" on {len(values)} of them" * (len(values) < len(nets))
