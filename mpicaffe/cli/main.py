"""From the argument list to an exit status."""

import faulthandler
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpicaffe import __version__
from mpicaffe.cli.command import find_command
from mpicaffe.cli.flags import Arguments
from mpicaffe.cli.job import Job
from mpicaffe.cli.parsing import QUERIES, parse
from mpicaffe.cli.plugins import load_plugin
from mpicaffe.cli.usage import usage
from mpicaffe.errors import require
from mpicaffe.log import log_to_stderr
from mpicaffe.parallel import launch
from mpicaffe.parallel.job import end_job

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
        status = _dispatch(parse(argv), communicator)
        if communicator:
            communicator.barrier()  # rank 0 may still hear of a failure
    except BaseException as error:
        if isinstance(error, SystemExit) and communicator is None:
            raise
        status = end_job(error, communicator)
    return status


def _dispatch(arguments: Arguments, communicator: "Communicator | None") -> int:
    is_root = not (communicator and communicator.rank)
    asked = arguments.given.keys() & set(QUERIES)
    if asked or not arguments.command:
        if is_root:
            version = f"mpicaffe version {__version__}"
            print(version if "version" in asked else usage(arguments.command))
        require(asked, "give a command")
        return 0
    command = find_command(arguments.command)
    require(not arguments.given.get("gpu"), "--gpu cannot be used: this release runs on CPUs only")
    if command.root_only and not is_root:
        return 0
    for plugin in arguments.items("plugin") if "plugin" in arguments.flags else ():
        load_plugin(plugin)
    job = Job(arguments, None if command.root_only else communicator)
    return command(arguments, job).run() or 0
