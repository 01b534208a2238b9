"""From the argument list to an exit status."""

import faulthandler
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpicaffe import __version__
from mpicaffe.cli import flags, test, time, train  # noqa: F401  (they register the commands)
from mpicaffe.cli.commands import COMMANDS, COMMON_FLAGS
from mpicaffe.cli.job import Job
from mpicaffe.cli.plugins import load_plugin
from mpicaffe.cli.usage import usage
from mpicaffe.errors import UserError, require
from mpicaffe.log import log, log_to_stderr
from mpicaffe.parallel import launch

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator


def run(argv: Sequence[str]) -> int:
    log_to_stderr(errors_only=False)
    communicator = None
    try:
        communicator = launch.connect()
        faulthandler.enable(sys.__stderr__ or 2)
        if communicator and communicator.rank:
            log_to_stderr(errors_only=True)
        _dispatch(flags.parse(argv), communicator)
        if communicator:
            communicator.barrier()  # rank 0 may still hear of a failure
    except BaseException as error:
        if isinstance(error, SystemExit) and communicator is None:
            raise
        status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        report = _report(error, communicator)
        if communicator:
            return communicator.failures.end_job(report, status, _show)
        _show(report)
        return status
    return 0


def _dispatch(arguments: flags.Arguments, communicator: "Communicator | None") -> None:
    name, *values = arguments.words or [""]
    if not name or arguments.given.keys() & set(flags.SWITCHES):
        asked = arguments.given.keys() & set(flags.SWITCHES)
        if not (communicator and communicator.rank):
            print(f"mpicaffe version {__version__}" if "version" in asked else usage(name or None))
        require(asked, "give a command")
        return
    command = COMMANDS[name]
    require(
        len(values) <= len(command.positional),
        f"{name} takes no further argument: {' '.join(values[len(command.positional) :])}",
    )
    for flag, value in zip(command.positional, values, strict=False):
        require(flag not in arguments.given, f'--{flag} is given twice, once as "{value}"')
        arguments.given[flag] = value
    require(not arguments.text("gpu"), "--gpu cannot be used: this release runs on CPUs only")
    for flag in arguments.given:
        if flag not in command.flags + COMMON_FLAGS:
            log.warning("--%s is ignored: %s does not use it", flag, name)
    for plugin in arguments.items("plugin"):
        load_plugin(plugin)
    command(arguments, Job(arguments, communicator)).run()


def _report(error: BaseException, communicator: "Communicator | None") -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    rank = f" on rank {communicator.rank}" if communicator else ""
    return f"unexpected failure{rank}:\n{''.join(traceback.format_exception(error)).rstrip()}"


def _show(report: str) -> None:
    log.error("%s", report)
