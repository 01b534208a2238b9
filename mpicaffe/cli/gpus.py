"""--gpu, solver_mode and --precision: which GPU each rank takes, and starting one rank for each."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mpicaffe.cli.flags import Arguments
from mpicaffe.core.communicator import Communicator
from mpicaffe.engines import CPU_PRECISIONS, devices
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.job import Job


def listed_gpus(arguments: Arguments) -> list[int]:
    """Those of --gpu, which all exist."""
    text = arguments.gpu.strip()
    if not text:
        return []
    items = [item.strip() for item in text.split(",")]
    require(
        text == "all" or all(item.isdecimal() for item in items),
        f'--gpu must be "all", or GPU numbers separated by commas, not "{text}"',
    )
    with located(f"--gpu {text}"):
        listed = list(range(devices.device_count()) if text == "all" else map(int, items))
        for device in listed:
            devices.properties(device)
    return listed


def start_ranks(count: int, argv: Sequence[str]) -> int:
    """Run the same command as `count` ranks on this host. Returns only to a script's own call."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpirun = shutil.which("mpirun", path=search)
    if mpirun is None:
        raise UserError(
            f"{count} GPUs need {count} ranks, and there is no mpirun to start them; "
            "load your cluster's MPI module, or install one with: pip install mpich"
        )
    launcher = [mpirun, "-np", str(count), "-host", f"localhost:{count}", "--bind-to", "none"]
    log.info("Starting one rank for each GPU: %s", " ".join(launcher))
    if list(argv) == sys.argv[1:]:
        # Signals then reach the launcher, and a script registers its layers on each rank.
        sys.stdout.flush()
        os.execve(mpirun, [*launcher, sys.executable, *sys.orig_argv[1:]], os.environ)
    command = [*launcher, sys.executable, "-m", "mpicaffe", *argv]
    return subprocess.run(command, env=os.environ).returncode


def choose_gpu(arguments: Arguments, job: Job, solver: SolverParameter | None) -> int | None:
    """This rank's GPU, or None for the CPU. All ranks call this together, and choose alike."""
    place, neighbours = job.communicator.host.rank, job.communicator.host.ranks
    if listed := listed_gpus(arguments):
        if "engine" in arguments.given:
            log.warning("--engine is ignored: it chooses among the CPU's engines")
        if solver and solver.HasField("device_id"):
            log.warning("device_id is ignored: --gpu chooses")
        if len(listed) > neighbours:
            log.warning("Only %d of the GPUs is used: each needs a rank of its own", neighbours)
        return listed[place % len(listed)]
    if solver is None:
        return None
    if solver.HasField("solver_mode") and solver.solver_mode == SolverParameter.GPU:
        problem = "--engine names a CPU engine" if "engine" in arguments.given else _problem()
        if not (problem := next(filter(None, job.communicator.all_gather(problem)), None)):
            return _solver_gpu(solver, place, neighbours)
        log.warning(
            "%s asks for solver_mode: GPU, but none can be used; training on the CPU: %s",
            *(arguments.solver, problem),
        )
    if solver.HasField("device_id"):
        log.warning("device_id is ignored on the CPU")
    return None


def flagged_precision(arguments: Arguments, *, on_gpu: bool) -> str | None:
    given = {arguments.given[name] for name in ("precision", "dtype") if name in arguments.given}
    require(len(given) < 2, "--precision and --dtype contradict each other; give one")
    precision = next(iter(given), None)
    require(
        on_gpu or precision in (None, *CPU_PRECISIONS),
        f"--precision {precision} needs a GPU; the CPU has {' and '.join(CPU_PRECISIONS)}",
    )
    return precision


def log_devices(communicator: Communicator, device: int) -> None:
    chosen = communicator.all_gather((device, devices.properties(device)["name"].decode()))
    log.info("Using GPUs %s", ", ".join(str(number) for number, _ in chosen))
    for number, name in dict.fromkeys(chosen):
        log.info("GPU %d: %s", number, name)


def _problem() -> str | None:
    try:
        devices.device_count()
    except UserError as error:
        return str(error)
    return None


def _solver_gpu(solver: SolverParameter, place: int, neighbours: int) -> int:
    if neighbours == 1 and not solver.HasField("device_id"):
        return max(devices.find_device(), 0)  # if all are taken, the engine says so of the first
    with located("device_id"):
        devices.properties(solver.device_id)
    return (solver.device_id + place) % devices.device_count()
