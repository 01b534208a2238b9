"""Flags in gflags' spellings: -name value, --name value, -name=value and --name=value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mpicaffe.errors import UserError, require, suggestion


@dataclass(frozen=True)
class Flag:
    help: str
    default: str = ""
    choices: tuple[str, ...] = ()


_EFFECTS = ("stop", "snapshot", "none")
FLAGS = {
    "solver": Flag("the solver definition"),
    "model": Flag("the net definition"),
    "snapshot": Flag("a solver state to resume"),
    "weights": Flag("weights to load: files separated by commas"),
    "iterations": Flag("the number of batches", "50"),
    "phase": Flag("the net's phase", "TRAIN", ("TRAIN", "TEST")),
    "level": Flag("the net's level, for include and exclude rules"),
    "stage": Flag("the net's stages, separated by commas"),
    "sigint_effect": Flag("what SIGINT does", "stop", _EFFECTS),
    "sighup_effect": Flag("what SIGHUP does", "snapshot", _EFFECTS),
    "trace": Flag("a file for a Chrome trace of every rank's threads"),
    "dtype": Flag("the precision", "float32", ("float32", "float64")),
    "engine": Flag("the implementation", "tuned", ("tuned", "portable", "reference")),
    "plugin": Flag("Python files or modules that register layers or solvers, separated by commas"),
    "gpu": Flag("refused: this release runs on CPUs only"),
}
SWITCHES = ("help", "h", "version")
# Scripts pass these to glog. The log always goes to stderr.
GLOG_SWITCHES = ("logtostderr", "alsologtostderr", "colorlogtostderr")
GLOG_FLAGS = ("log_dir", "minloglevel", "stderrthreshold", "v")


@dataclass
class Arguments:
    words: list[str] = field(default_factory=list)  # the command, then positional values
    given: dict[str, str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.given.get(name, FLAGS[name].default)

    def required(self, name: str) -> str:
        require(self.text(name), f"{self.words[0]} needs --{name}: {FLAGS[name].help}")
        return self.text(name)

    def items(self, name: str) -> list[str]:
        return [item.strip() for item in self.text(name).split(",") if item.strip()]

    def integer(self, name: str, least: int = -(2**31)) -> int:
        try:
            value = int(self.text(name))
        except ValueError:
            raise UserError(f'--{name} must be a whole number, not "{self.text(name)}"') from None
        require(least <= value < 2**31, f"--{name} must be from {least} to {2**31 - 1}")
        return value


def parse(argv: Sequence[str]) -> Arguments:
    arguments, rest = Arguments(), iter(argv)
    for word in rest:
        if word == "--":
            arguments.words += rest
        elif word.startswith("-") and word != "-":
            name, value = _read_flag(word, rest)
            arguments.given[name] = value
        else:
            arguments.words.append(word)
    return arguments


def _read_flag(word: str, rest: Iterator[str]) -> tuple[str, str]:
    name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
    name = name.replace("-", "_")
    if name in SWITCHES + GLOG_SWITCHES:
        return name, value
    require(name in FLAGS or name in GLOG_FLAGS, f"unknown flag --{name}{suggestion(name, FLAGS)}")
    if not has_value:
        following = next(rest, None)
        if following is None or following.startswith("--"):
            raise UserError(f"--{name} needs a value")
        value = following
    choices = FLAGS[name].choices if name in FLAGS else ()
    require(
        not choices or value in choices,
        f'--{name} must be one of {", ".join(choices)}, not "{value}"',
    )
    return name, value
