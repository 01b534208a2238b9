"""The registry of commands."""

from abc import ABC, abstractmethod
from typing import ClassVar

from mpicaffe.cli.flags import Arguments
from mpicaffe.cli.job import Job
from mpicaffe.core.registry import Registry

COMMANDS: Registry[type["Command"]] = Registry("command")
COMMON_FLAGS = ("level", "stage", "dtype", "engine", "plugin")


class Command(ABC):
    """A subclass's docstring is its line in --help."""

    positional: ClassVar[tuple[str, ...]]  # the flags that may be given without their names
    flags: ClassVar[tuple[str, ...]]

    def __init__(self, arguments: Arguments, job: Job) -> None:
        self.arguments = arguments
        self.job = job

    @abstractmethod
    def run(self) -> None: ...
