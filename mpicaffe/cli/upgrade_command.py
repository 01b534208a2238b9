"""What the three upgrade commands share."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from mpicaffe.cli.command import Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.tool_flags import OVERWRITE
from mpicaffe.tools.output import new_file


class UpgradeCommand(Command):
    positional = required = ("input", "output")
    root_only = True
    flags: ClassVar[Mapping[str, Flag]] = {
        "input": Flag("the file to read"),
        "output": Flag("the file to write"),
        "overwrite": OVERWRITE,
    }

    @staticmethod
    @abstractmethod
    def upgraded(path: str) -> bytes: ...

    def run(self) -> None:
        content = self.upgraded(self.arguments.input)
        with new_file(self.arguments.output, overwrite=self.arguments.overwrite) as partial:
            Path(partial).write_bytes(content)
