"""From the command line to a command's `Arguments`. absl.flags knows gflags' spellings."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags as absl

from mpicaffe.cli.command import Command, all_commands, find_command
from mpicaffe.cli.flags import ADDED_FLAGS, Arguments, Flag, Integer, Repeated, Switch
from mpicaffe.errors import UserError, located, require, suggestion
from mpicaffe.log import log

QUERIES = {"help", "h", "version"}
GLOG_FLAGS = {
    "log_dir": Flag(""),
    **dict.fromkeys(("minloglevel", "stderrthreshold"), Integer("", least=0)),
    **dict.fromkeys(("logtostderr", "alsologtostderr"), Switch("")),
}
_TAKE_ADDED_FLAGS = ("train", "test", "time")
_IGNORED_GLOG_FLAGS = {"colorlogtostderr": Switch(""), "v": Flag("")}
_GENERAL = GLOG_FLAGS | _IGNORED_GLOG_FLAGS | dict.fromkeys(QUERIES, Switch(""))


def parse(argv: Sequence[str]) -> Arguments:
    given, words = _split(argv, {}, stop_at_word=True)
    if not words:
        return Arguments("", given)
    name, command = words[0], find_command(words[0])
    others = [*argv[: len(argv) - len(words)], *words[1:]]
    given, words = _split(others, command.flags, stop_at_word=command.passes_on)
    if given.keys() & QUERIES:
        return Arguments(name, given)
    added = os.environ.get(ADDED_FLAGS, "").strip() if name in _TAKE_ADDED_FLAGS else ""
    with located(ADDED_FLAGS):
        for key, value in _read_added(added, command.flags).items():
            given[key] = given.get(key, []) + value if isinstance(value, list) else value
    for key in given.keys() & GLOG_FLAGS.keys():
        GLOG_FLAGS[key].convert(given[key], key)  # refuses a bad value
    for key in sorted(given.keys() - command.flags.keys() - GLOG_FLAGS.keys()):
        log.warning("--%s is ignored: %s does not use it", key, name)
        del given[key]
    arguments = Arguments(name, given, _take_positional(words, given, command), added)
    surplus = " ".join(arguments.rest)
    require(command.rest or not arguments.rest, f"{name} takes no further argument: {surplus}")
    for key, flag in command.flags.items():
        text = given.get(key, flag.default)
        require(text or key not in command.required, f"{name} needs --{key}: {flag.help}")
        setattr(arguments, key, None if text is None else flag.convert(text, key))
    return arguments


def usage(name: str) -> str:
    """The --help of one command, or without a name the list of them."""
    if not name:
        lines = [f"  {name:<26}{command.__doc__}\n" for name, command in all_commands().items()]
        return (
            f"usage: [mpirun -np N] mpicaffe COMMAND [FILE ...] [FLAG ...]\n\n{''.join(lines)}\n"
            "mpicaffe COMMAND --help lists a command's flags, and --version prints the version."
        )
    command = find_command(name)
    rest = [f"[{command.rest} ...]"] if command.rest else []
    words = " ".join([*command.positional, *rest, "[flag ...]"]).upper()
    return (
        f"usage: mpicaffe {name} {words}\n\n{command.__doc__}\n\n"
        f"{_Parser(command.flags).get_help('  ', include_special_flags=False)}\n\n"
        "A flag may be written -name value, --name value or --name=value."
    )


class _Parser(absl.FlagValues):
    """Leaves every value as text: another command's flag is ignored, whatever it says."""

    def __init__(self, flags: Mapping[str, Flag]) -> None:
        super().__init__()
        for name, flag in flags.items():
            kind = absl.MultiFlag if isinstance(flag, Repeated) else absl.Flag
            about = f"{flag.help}: {', '.join(flag.choices)}" if flag.choices else flag.help
            is_switch = isinstance(flag, Switch)
            default = None if is_switch else flag.default or None  # only for --help
            defined: Any = kind(
                absl.ArgumentParser(), None, name, default, about, boolean=is_switch
            )
            spellings = {name, name.replace("_", "-")}
            # absl looks up what follows "no", so these serve --no-name and --no_name.
            negated = {mark + each for mark in "-_" for each in spellings if is_switch}
            for spelling in spellings | negated:
                self[spelling] = defined

    def read_flags_from_files(self, argv: Sequence[str], force_gnu: bool = True) -> list[str]:
        return list(argv)  # --flagfile is not one of our flags


def _split(
    argv: Sequence[str], own: Mapping[str, Flag], *, stop_at_word: bool, foreign: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The flags that are given, and the other words. With `foreign`, the flags of all commands
    are known. That imports them all, so it is only tried after an unknown flag.
    """
    commands = all_commands().values() if foreign else ()
    known = {name: flag for each in commands for name, flag in each.flags.items()}
    known |= {**_GENERAL, **own}
    parser = _Parser(known)
    parser.set_gnu_getopt(not stop_at_word)
    try:
        words = parser(["mpicaffe", *argv])[1:]
    except absl.UnrecognizedFlagError as error:
        if not foreign:
            return _split(argv, own, stop_at_word=stop_at_word, foreign=True)
        name = error.flagname
        raise UserError(f"unknown flag --{name}{suggestion(name, own or known)}") from None
    except absl.Error:
        raise UserError(f"--{argv[-1].lstrip('-')} needs a value") from None
    except ValueError as error:  # --noname=value
        raise UserError(str(error)) from None
    given: dict[str, Any] = {name: parser[name].value for name in known if parser[name].present}
    for name, value in given.items():
        last = value[-1] if isinstance(value, list) else value
        require(not last.startswith("--"), f"--{name} needs a value")
    return given, words


def _read_added(text: str, own: Mapping[str, Flag]) -> dict[str, Any]:
    try:
        argv = shlex.split(text)
    except ValueError as error:
        raise UserError(str(error).lower()) from None
    given, words = _split(argv, own, stop_at_word=False)
    require(not words, f"may hold only flags, not: {' '.join(words)}")
    for key in given.keys() & own.keys():
        own[key].convert(given[key], key)  # refuses a bad value
    return given


def _take_positional(words: list[str], given: dict[str, str], command: type[Command]) -> list[str]:
    """Give the first words to the command's positional flags, and return the others. A command
    that takes further words skips the flags that were given by name.
    """
    names = [name for name in command.positional if not (command.rest and name in given)]
    for name, value in zip(names, words, strict=False):
        require(name not in given, f'--{name} is given twice, once as "{value}"')
        given[name] = value
    return words[len(names) :]
