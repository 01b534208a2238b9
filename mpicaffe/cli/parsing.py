"""Flags in gflags' spellings: -name value, --name value, -name=value and --name=value."""

from collections.abc import Iterator, Mapping, Sequence

from mpicaffe.cli.command import Command, all_commands, find_command
from mpicaffe.cli.flags import Arguments, Flag
from mpicaffe.errors import UserError, require, suggestion
from mpicaffe.log import log

QUERIES = ("help", "h", "version")
# Scripts pass these to glog. The log always goes to stderr.
_GLOG_SWITCHES = ("logtostderr", "alsologtostderr", "colorlogtostderr")
_GLOG_FLAGS = ("log_dir", "minloglevel", "stderrthreshold", "v")
_GENERAL = dict.fromkeys(QUERIES + _GLOG_SWITCHES, Flag("", is_switch=True)) | dict.fromkeys(
    _GLOG_FLAGS, Flag("")
)
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)


def parse(argv: Sequence[str]) -> Arguments:
    arguments, remaining = Arguments(), iter(argv)
    command: type[Command] | None = None
    flags_ended = False
    for word in remaining:
        if word == "--" and not flags_ended:
            flags_ended = True
        elif word.startswith("-") and word != "-" and not flags_ended:
            name, value = _read_flag(word, remaining, arguments.flags)
            arguments.given[name] = value
            arguments.repeated.setdefault(name, []).append(value)
        elif command is None:
            command = find_command(word)
            arguments.command, arguments.flags = word, command.flags
        else:
            arguments.rest.append(word)
            flags_ended |= command.passes_on
    if command and not arguments.given.keys() & set(QUERIES):
        _name_positional(arguments, command)
        _check_against_command(arguments)
    return arguments


def _read_flag(word: str, remaining: Iterator[str], own: Mapping[str, Flag]) -> tuple[str, str]:
    name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
    name = name.replace("-", "_")
    known = {**_GENERAL, **own}
    if name not in known:
        others = (command.flags.items() for command in all_commands().values())
        known = {name: flag for flags in others for name, flag in flags} | known
    positive = name.removeprefix("no").removeprefix("_")
    if name not in known and not has_value and positive in known and known[positive].is_switch:
        return positive, "false"
    require(name in known, f"unknown flag --{name}{suggestion(name, own or known)}")
    if known[name].is_switch:
        value = value if has_value else "true"
        require(value.lower() in _TRUTH, f'--{name} must be true or false, not "{value}"')
        return name, _TRUTH[value.lower()]
    if not has_value:
        following = next(remaining, None)
        if following is None or following.startswith("--"):
            raise UserError(f"--{name} needs a value")
        value = following
    return name, value


def _name_positional(arguments: Arguments, command: type[Command]) -> None:
    """A command that takes further words gives the first to the flags that are still missing."""
    names = [name for name in command.positional if not (command.rest and name in arguments.given)]
    for name, value in zip(names, arguments.rest, strict=False):
        require(name not in arguments.given, f'--{name} is given twice, once as "{value}"')
        arguments.given[name] = value
    del arguments.rest[: len(names)]
    require(
        command.rest or not arguments.rest,
        f"{arguments.command} takes no further argument: {' '.join(arguments.rest)}",
    )


def _check_against_command(arguments: Arguments) -> None:
    for name, value in list(arguments.given.items()):
        if name not in arguments.flags:
            log.warning("--%s is ignored: %s does not use it", name, arguments.command)
            del arguments.given[name]
            continue
        choices = arguments.flags[name].choices
        require(
            not choices or value in choices,
            f'--{name} must be one of {", ".join(choices)}, not "{value}"',
        )
