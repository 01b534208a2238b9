"""What pycaffe keeps for each thread. A net or a solver freezes it into its Context."""

import functools
import logging
import multiprocessing
import os
import threading
from dataclasses import replace

from mpicaffe.core.context import Context
from mpicaffe.core.cursor import random_key
from mpicaffe.engines import CPU_PRECISIONS, devices
from mpicaffe.errors import UserError, require
from mpicaffe.layers.user_code import rank_view
from mpicaffe.log import follow_glog, glog_level, log_to_stderr
from mpicaffe.log import log as logger
from mpicaffe.net import dialects
from mpicaffe.parallel.job import Job, script_job
from mpicaffe.pycaffe.forking import prepare_for_forks, refuse_solver_in_worker


class _Settings(threading.local):
    # The class holds every thread's defaults.
    engine = "tuned"
    dtype = "float32"
    dialect = ""
    gpu = False
    gpu_count = 0
    device: int | None = None
    seed: int | None = None
    seeds_drawn = 0
    solver_count: int | None = None
    solver_rank: int | None = None


_settings = _Settings()


def set_mode_cpu() -> None:
    _settings.gpu = False


def set_mode_gpu() -> None:
    """Later nets and solvers use a GPU. Without one, this warns, and they use the CPU."""
    _settings.gpu = True
    try:
        _settings.gpu_count = devices.device_count()
    except UserError as error:
        _start_log()
        logger.warning("set_mode_gpu() is ignored, and the CPU is used: %s", error)


def set_device(device_id: int) -> None:
    """The GPU for `set_mode_gpu`. By default, the ranks of a host take one each."""
    require(device_id >= 0, f"there is no GPU {device_id}: they are numbered from 0")
    _settings.device = int(device_id)


def set_random_seed(seed: int) -> None:
    """Make the nets and solvers that this thread builds from now on repeatable."""
    require(seed >= 0, f"a random seed must not be negative: {seed}")
    _settings.seed, _settings.seeds_drawn = int(seed), 0


def set_dialect(name: str | None) -> None:
    """The fork whose meaning this thread's later nets have, where forks differ. None undoes it."""
    dialects.check_dialect(name or "")
    _settings.dialect = name or _Settings.dialect


def solver_count() -> int:
    """The number of ranks. To the layers of a solver's test net it is 1."""
    return (
        (_settings.solver_count or job().communicator.ranks) if rank_view.ask(for_count=True) else 1
    )


def solver_rank() -> int:
    return _rank() if rank_view.ask() else 0


def root_solver() -> bool:
    """True on one rank, also in a test net."""
    return _rank() == 0


def _rank() -> int:
    return job().communicator.rank if _settings.solver_rank is None else _settings.solver_rank


def set_solver_count(count: int) -> None:
    """mpirun decides the count. A solver refuses to start if this says otherwise."""
    require(count >= 1, f"the solver count must be at least 1, not {count}")
    _settings.solver_count = int(count)


def set_solver_rank(rank: int) -> None:
    """mpirun decides the rank. A solver refuses to start if this says otherwise."""
    _settings.solver_rank = int(rank)


def set_multiprocess(value: bool) -> None:
    """Changes nothing: ranks are always processes."""


def layer_type_list() -> list[str]:
    return dialects.layer_types()


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log from this glog level up: 0 info, 1 warnings, 2 errors. The log is always on stderr."""
    _start_log()
    logger.setLevel(logging.ERROR if job().communicator.rank else glog_level(level))


def log(message: str) -> None:
    _start_log()
    logger.info("%s", message, stacklevel=2)


def choose_engine(name: str, dtype: str) -> None:
    """For all threads."""
    _Settings.engine, _Settings.dtype = name, dtype


def choose_dialect(name: str) -> None:
    """For all threads."""
    _Settings.dialect = name


def dialect() -> str:
    return _settings.dialect


def job() -> Job:
    # A worker that multiprocessing started inherits its parent's environment, but is no rank.
    return _worker_job(os.getpid()) if multiprocessing.parent_process() else script_job()


def wants_gpu() -> bool:
    return _settings.gpu


def create_context(*, alone: bool, seed: int = -1) -> Context:
    """For a net that runs `alone` on this rank, or for a solver, which all ranks build."""
    current = job()
    _start_log()
    prepare_for_forks()
    if not alone:
        refuse_solver_in_worker()
        _refuse_own_ranks(current)
    if seed >= 0:
        set_random_seed(seed)  # as a solver's random_seed does in Caffe
    device, dtype = _choose_device(current, alone), _settings.dtype
    require(
        device is not None or dtype in CPU_PRECISIONS,
        f"--precision {dtype} needs a GPU, and a call of set_mode_gpu()",
    )
    context = current.create_context(
        _settings.engine, dtype, _draw_seed(), alone=alone, device=device
    )
    return replace(context, scripted=True)


def _draw_seed() -> int:
    """The seed itself first, as `train` would use it. Later nets get other weights."""
    seed, drawn = _settings.seed, _settings.seeds_drawn
    if seed is None:
        return -1
    _settings.seeds_drawn += 1
    return random_key(seed, drawn) >> 1 if drawn else seed


def _choose_device(current: Job, alone: bool) -> int | None:
    count = _settings.gpu_count if _settings.gpu else 0
    host = current.communicator.host
    if current.mpi and not alone:
        on_gpu = current.communicator.all_gather(count > 0)
        require(all(on_gpu) or not any(on_gpu), "some ranks have a GPU to use, and some have none")
        named = host.all_gather(_settings.device)
        first = _settings.device
        # A script that was written for one process names the same GPU on each rank.
        if first is not None and first < count and host.ranks > 1 and len(set(named)) == 1:
            logger.info("All ranks call set_device(%d), so a host's take GPUs from there on", first)
            _settings.device = (first + host.rank) % count
    if not count:
        return None
    return host.rank % count if _settings.device is None else _settings.device


def _refuse_own_ranks(current: Job) -> None:
    communicator, count, rank = current.communicator, solver_count(), solver_rank()
    require(
        (rank, count) == (communicator.rank, communicator.ranks),
        f"the script calls itself solver {rank} of {count}, but is rank {communicator.rank} of "
        f"{communicator.ranks}; its solvers must be ranks, so start it with: "
        f"mpirun -np {count} python -m mpicaffe run SCRIPT",
    )


@functools.cache
def _worker_job(process: int) -> Job:
    return Job(None)


@functools.cache
def _start_log() -> None:
    """On first use, because scripts set GLOG_minloglevel as they run."""
    if not logger.hasHandlers():
        log_to_stderr(errors_only=job().communicator.rank > 0)
    follow_glog("mpicaffe", is_root=job().communicator.rank == 0)
