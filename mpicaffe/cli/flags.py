"""The kinds of flag, the flags that several commands share, and the values that were given."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from mpicaffe.core.forks import dialect_names
from mpicaffe.engines import CPU_PRECISIONS, GPU_PRECISIONS
from mpicaffe.errors import UserError, require

ADDED_FLAGS = "MPICAFFE_FLAGS"  # a variable, for commands that are typed in someone's script


@dataclass(frozen=True)
class Flag:
    """A flag whose value is text. Each subclass turns the text into another type."""

    help: str
    default: str | None = ""  # as a user would type it; None stays None
    choices: tuple[str, ...] = ()

    def convert(self, text: str, name: str) -> object:
        require(
            not self.choices or text in (*self.choices, self.default),
            f'--{name} must be one of {", ".join(self.choices)}, not "{text}"',
        )
        return text


class Repeated(Flag):
    """May be given several times. Its value is the list of all uses."""

    def convert(self, text: Iterable[str], name: str) -> list[str]:
        return list(text)


class CommaList(Flag):
    def convert(self, text: str, name: str) -> list[str]:
        return [item.strip() for item in text.split(",") if item.strip()]


@dataclass(frozen=True)
class Switch(Flag):
    """Written --name, --noname or --name=false."""

    default: str = "false"

    def convert(self, text: str, name: str) -> bool:
        is_on = text.lower() in ("true", "t", "yes", "y", "1")
        is_off = text.lower() in ("false", "f", "no", "n", "0")
        require(is_on or is_off, f'--{name} must be true or false, not "{text}"')
        return is_on


@dataclass(frozen=True)
class Integer(Flag):
    default: str | None = None
    least: int = -(2**31)

    def convert(self, text: str, name: str) -> int:
        try:
            value = int(text)
        except ValueError:
            raise UserError(f'--{name} must be a whole number, not "{text}"') from None
        require(self.least <= value < 2**31, f"--{name} must be from {self.least} to {2**31 - 1}")
        return value


@dataclass(frozen=True)
class Number(Flag):
    default: str | None = None
    least: float = -math.inf

    def convert(self, text: str, name: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        require(math.isfinite(value), f'--{name} must be a number, not "{text}"')
        require(value >= self.least, f"--{name} must be at least {self.least:g}")
        return value


@dataclass
class Arguments(SimpleNamespace):
    """Each of the command's flags is an attribute too, with its value or its default."""

    command: str = ""
    given: dict[str, Any] = field(default_factory=dict)  # the flags that were typed, as text
    rest: list[str] = field(default_factory=list)  # the words after the positional flags
    added: str = ""  # the text of ADDED_FLAGS, if the command has taken it
    as_caffe: bool = False  # the program was started under one of Caffe's names


MODEL = Flag("the net definition")
WEIGHTS = CommaList("weights to load: files separated by commas")
ITERATIONS = Integer("the number of batches", "50", least=1)
SET = Repeated("field=value, to override a field of the solver; may be given several times")
RANKS = Integer("the number of ranks to start on this host; by default, one for each GPU", least=1)
# Each sets the solver's field of its name.
SIZE_FLAGS = {
    "global_batch": Integer("the records of one update, split over the ranks", least=1),
    "epochs": Number("how many passes over the training data to make, in place of max_iter"),
}
# For every command that builds a net.
NET_FLAGS = {
    "level": Integer("the net's level, for include and exclude rules"),
    "stage": CommaList("the net's stages, separated by commas"),
    "dialect": Flag("the fork whose meaning layers have, where forks differ", "", dialect_names()),
    "dtype": Flag("as --precision, with the CPU's choices", "float32", CPU_PRECISIONS),
    "precision": Flag("the precision; the last three need a GPU", "float32", GPU_PRECISIONS),
    "engine": Flag("the implementation on the CPU", "tuned", ("tuned", "portable", "reference")),
    "plugin": CommaList("Python files or modules with layers or solvers, separated by commas"),
    "gpu": Flag('GPU numbers separated by commas, or "all"; each gets a rank'),
    "cpu": Switch("use no GPU, whatever --gpu and solver_mode say"),
}
