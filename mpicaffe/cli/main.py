"""From the argument list to an exit status."""

import faulthandler
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpicaffe import __version__
from mpicaffe.cli import gpus
from mpicaffe.cli.caffe_names import caffe_name, with_command
from mpicaffe.cli.command import find_command
from mpicaffe.cli.flags import ADDED_FLAGS
from mpicaffe.cli.job import Job
from mpicaffe.cli.parsing import GLOG_FLAGS, QUERIES, parse, usage
from mpicaffe.cli.plugins import load_plugin
from mpicaffe.errors import require
from mpicaffe.log import follow_glog, log, log_to_stderr
from mpicaffe.parallel import launch
from mpicaffe.parallel.job import end_job

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

_START_RANKS = ("train", "test")


def run(argv: Sequence[str]) -> int:
    log_to_stderr(errors_only=False)
    communicator = None
    try:
        communicator = launch.connect()
        if sys.__stderr__:
            faulthandler.enable(sys.__stderr__)
        if communicator and communicator.rank:
            log_to_stderr(errors_only=True)
        status = _dispatch(argv, communicator)
        if communicator:
            communicator.failures.leave()  # rank 0 may still hear of a failure
    except BaseException as error:
        if isinstance(error, SystemExit) and communicator is None:
            raise
        status = end_job(error, communicator)
    return status


def _dispatch(argv: Sequence[str], communicator: "MpiCommunicator | None") -> int:
    name = caffe_name(argv)
    arguments = parse(with_command(name, argv))
    arguments.as_caffe = bool(name)
    is_root = not (communicator and communicator.rank)
    for_glog = {key: text for key, text in arguments.given.items() if key in GLOG_FLAGS}
    follow_glog(name or "mpicaffe", is_root=is_root, flags=for_glog)
    asked = arguments.given.keys() & QUERIES
    if asked or not arguments.command:
        if is_root:
            version = f"mpicaffe version {__version__}"
            print(version if "version" in asked else usage(arguments.command))
        require(asked, "give a command")
        return 0
    command = find_command(arguments.command)
    if arguments.command in _START_RANKS:
        if communicator:
            require(
                arguments.ranks in (None, communicator.ranks),
                f"--ranks is {arguments.ranks}, but the launcher has started {communicator.ranks}",
            )
        elif (count := gpus.wanted_ranks(arguments)) > 1:
            return gpus.start_ranks(count, argv)
    if arguments.added:
        log.info("Flags from %s: %s", ADDED_FLAGS, arguments.added)
    if command.root_only and not is_root:
        return 0
    for plugin in getattr(arguments, "plugin", ()):
        load_plugin(plugin)
    job = Job(arguments, None if command.root_only else communicator)
    return command(arguments, job).run() or 0
