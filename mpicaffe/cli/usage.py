"""The text of --help."""

from mpicaffe.cli.command import Command, all_commands, find_command
from mpicaffe.cli.flags import Flag

_SPELLINGS = "A flag may be written -name value, --name value or --name=value."


def usage(name: str) -> str:
    """Of one command, or without a name the list of them."""
    if name:
        command = find_command(name)
        flags = [_describe(*entry) for entry in command.flags.items()]
        head = [f"usage: mpicaffe {name} {_words(command)}[FLAG ...]", "", f"{command.__doc__}"]
        return "\n".join([*head, "", *flags, "", _SPELLINGS])
    lines = [f"  {name:<26}{command.__doc__}" for name, command in all_commands().items()]
    return "\n".join(
        [
            "usage: [mpirun -np N] mpicaffe COMMAND [FILE ...] [FLAG ...]\n",
            *lines,
            "\nmpicaffe COMMAND --help lists a command's flags, and --version prints the version.",
        ]
    )


def _words(command: type[Command]) -> str:
    rest = f"[{command.rest.upper()} ...] " if command.rest else ""
    return "".join(f"{name.upper()} " for name in command.positional) + rest


def _describe(name: str, flag: Flag) -> str:
    choices = f": {', '.join(flag.choices)}" if flag.choices else ""
    default = f" (default {flag.default})" if flag.default else ""
    return f"  --{name:<18} {flag.help}{choices}{default}"
