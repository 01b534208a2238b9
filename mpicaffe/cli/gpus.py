"""--gpu, --cpu, solver_mode and --precision: which GPU each rank takes, and starting the ranks."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mpicaffe.cli.flags import ADDED_FLAGS, Arguments
from mpicaffe.core.communicator import Communicator
from mpicaffe.engines import CPU_PRECISIONS, devices
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.job import Job


def listed_gpus(arguments: Arguments) -> list[int]:
    """Those of --gpu, which all exist."""
    listed = _numbers(arguments)
    with located(f"--gpu {arguments.gpu.strip()}"):
        listed = list(range(devices.device_count())) if listed is None else listed
        for device in listed:
            devices.properties(device)
    return listed


def wanted_ranks(arguments: Arguments) -> int:
    """A script has divided its batch by the number of its GPUs, so that holds on the CPU too."""
    listed = _numbers(arguments) if arguments.cpu else _usable_gpus(arguments)
    return arguments.ranks or len(listed or ()) or 1


def start_ranks(count: int, argv: Sequence[str]) -> int:
    """Run the same command as `count` ranks on this host. Returns only to a script's own call."""
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpirun = shutil.which("mpirun", path=search)
    if mpirun is None:
        raise UserError(
            f"there is no mpirun to start {count} ranks; "
            "load your cluster's MPI module, or install one with: pip install mpich"
        )
    launcher = [mpirun, "-np", str(count), "-host", f"localhost:{count}", "--bind-to", "none"]
    log.info("Starting %d ranks: %s", count, " ".join(launcher))
    if list(argv) == sys.argv[1:]:
        # Signals then reach the launcher, and a script registers its layers on each rank.
        sys.stdout.flush()
        os.execve(mpirun, [*launcher, sys.executable, *sys.orig_argv[1:]], os.environ)
    command = [*launcher, sys.executable, "-m", "mpicaffe", *argv]
    return subprocess.run(command, env=os.environ).returncode


def choose_gpu(arguments: Arguments, job: Job, solver: SolverParameter | None) -> int | None:
    """This rank's GPU, or None for the CPU. All ranks call this together, and choose alike."""
    place, neighbours = job.communicator.host.rank, job.communicator.host.ranks
    if arguments.cpu:
        _note_unused_gpus("--gpu", _numbers(arguments) or (), job.communicator.ranks)
        return None
    if listed := _usable_gpus(arguments):
        if "engine" in arguments.given:
            log.warning("--engine is ignored: it chooses among the CPU's engines")
        if solver and (solver.HasField("device_id") or solver.device_ids):
            log.warning("device_id is ignored: --gpu chooses")
        if len(listed) > neighbours:
            log.warning("Only %d of the GPUs is used: each needs a rank of its own", neighbours)
        return listed[place % len(listed)]
    if solver is None:
        return None
    _note_unused_gpus("device_id", solver.device_ids, job.communicator.ranks)
    if solver.HasField("solver_mode") and solver.solver_mode == SolverParameter.GPU:
        problem = "--engine names a CPU engine" if "engine" in arguments.given else _problem()
        if not (problem := next(filter(None, job.communicator.all_gather(problem)), None)):
            return _solver_gpu(solver, place, neighbours)
        log.warning(
            "%s asks for solver_mode: GPU, but none can be used; training on the CPU: %s",
            *(arguments.solver, problem),
        )
    if solver.HasField("device_id") or solver.device_ids:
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


def _numbers(arguments: Arguments) -> list[int] | None:
    """Those of --gpu, or None for all."""
    text = arguments.gpu.strip()
    if text == "all":
        return None
    items = [item.strip() for item in text.split(",")] if text else []
    require(
        all(item.isdecimal() for item in items),
        f'--gpu must be "all", or GPU numbers separated by commas, not "{text}"',
    )
    return list(map(int, items))


def _usable_gpus(arguments: Arguments) -> list[int]:
    """As `listed_gpus`, with a way on. The CPU is never taken unasked: a job would take weeks."""
    try:
        return listed_gpus(arguments)
    except UserError as error:
        _numbers(arguments)  # a mistyped flag needs no such advice
        advice = "To use the CPU, add --cpu"
        if arguments.as_caffe:
            advice += (
                f". {ADDED_FLAGS} overrides a script's flags without an edit, as in: "
                f'export {ADDED_FLAGS}=--cpu, or {ADDED_FLAGS}="--gpu 0"'
            )
        raise UserError(f"{error}. {advice}") from None


def _note_unused_gpus(option: str, gpus: Sequence[int], ranks: int) -> None:
    if len(gpus) > ranks:
        log.warning(
            "%s names %d GPUs, but the job has %d rank(s); batch_size is for each, so the "
            "global batch is smaller, unless you give --global_batch or raise iter_size",
            *(option, len(gpus), ranks),
        )


def _problem() -> str | None:
    try:
        devices.device_count()
    except UserError as error:
        return str(error)
    return None


def _solver_gpu(solver: SolverParameter, place: int, neighbours: int) -> int:
    if solver.device_ids and not solver.HasField("device_id"):
        device = solver.device_ids[place % len(solver.device_ids)]
        with located("device_id"):
            devices.properties(device)
        return device
    if neighbours == 1 and not solver.HasField("device_id"):
        return max(devices.find_device(), 0)  # if all are taken, the engine says so of the first
    with located("device_id"):
        devices.properties(solver.device_id)
    return (solver.device_id + place) % devices.device_count()
