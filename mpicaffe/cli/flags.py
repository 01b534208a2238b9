"""What a flag is, the flags that several commands share, and the values that were given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mpicaffe.engines import CPU_PRECISIONS, GPU_PRECISIONS
from mpicaffe.errors import UserError, require


@dataclass(frozen=True)
class Flag:
    help: str
    default: str = ""
    choices: tuple[str, ...] = ()
    is_switch: bool = False  # written --name, --noname or --name=false


MODEL = Flag("the net definition")
WEIGHTS = Flag("weights to load: files separated by commas")
ITERATIONS = Flag("the number of batches", "50")
SET = Flag("field=value, to override a field of the solver; may be given several times")
# For every command that builds a net.
NET_FLAGS = {
    "level": Flag("the net's level, for include and exclude rules"),
    "stage": Flag("the net's stages, separated by commas"),
    "dtype": Flag("as --precision, with the CPU's choices", "float32", CPU_PRECISIONS),
    "precision": Flag("the precision; the last three need a GPU", "float32", GPU_PRECISIONS),
    "engine": Flag("the implementation on the CPU", "tuned", ("tuned", "portable", "reference")),
    "plugin": Flag("Python files or modules that register layers or solvers, separated by commas"),
    "gpu": Flag('GPU numbers separated by commas, or "all"; each gets a rank'),
}


@dataclass
class Arguments:
    command: str = ""
    flags: Mapping[str, Flag] = field(default_factory=dict)  # the command's
    given: dict[str, str] = field(default_factory=dict)
    repeated: dict[str, list[str]] = field(default_factory=dict)  # every use, not only the last
    rest: list[str] = field(default_factory=list)  # the words after the positional flags

    def text(self, name: str) -> str:
        return self.given.get(name, self.flags[name].default)

    def required(self, name: str) -> str:
        require(self.text(name), f"{self.command} needs --{name}: {self.flags[name].help}")
        return self.text(name)

    def items(self, name: str) -> list[str]:
        return [item.strip() for item in self.text(name).split(",") if item.strip()]

    def switch(self, name: str) -> bool:
        return self.text(name) == "true"

    def integer(self, name: str, least: int = -(2**31)) -> int:
        try:
            value = int(self.text(name))
        except ValueError:
            raise UserError(f'--{name} must be a whole number, not "{self.text(name)}"') from None
        require(least <= value < 2**31, f"--{name} must be from {least} to {2**31 - 1}")
        return value

    def number(self, name: str, least: float = -math.inf) -> float:
        try:
            value = float(self.text(name))
        except ValueError:
            value = math.nan
        require(math.isfinite(value), f'--{name} must be a number, not "{self.text(name)}"')
        require(value >= least, f"--{name} must be at least {least:g}")
        return value
