"""The registry of commands."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from mpicaffe.cli import commands
from mpicaffe.cli.flags import Arguments, Flag
from mpicaffe.cli.job import Job
from mpicaffe.core.registry import Registry

COMMANDS: Registry[type["Command"]] = Registry("command")
_MODULES = [module.name for module in pkgutil.iter_modules(commands.__path__)]


class Command(ABC):
    """A subclass's docstring is its line in --help."""

    flags: ClassVar[Mapping[str, Flag]]
    positional: ClassVar[tuple[str, ...]] = ()  # the flags that may be given without their names
    required: ClassVar[tuple[str, ...]] = ()  # the flags that must be given
    rest: ClassVar[str] = ""  # what further words are, if it takes any: see `Arguments.rest`
    passes_on: ClassVar[bool] = False  # flags after its first word are not its own
    root_only: ClassVar[bool] = False  # under mpirun, rank 0 alone runs it

    def __init__(self, arguments: Arguments, job: Job) -> None:
        self.arguments = arguments
        self.job = job

    @abstractmethod
    def run(self) -> int | None:
        """Returns the exit status, if that is not 0."""


def find_command(name: str) -> type[Command]:
    if name in _MODULES:
        importlib.import_module(f"{commands.__name__}.{name}")
    else:
        all_commands()  # for the error to list them
    return COMMANDS[name]


def all_commands() -> dict[str, type[Command]]:
    return {name: find_command(name) for name in _MODULES}
