"""The text of --help."""

from mpicaffe.cli.commands import COMMANDS, COMMON_FLAGS
from mpicaffe.cli.flags import FLAGS


def usage(command: str | None) -> str:
    lines = ["usage: [mpirun -np N] mpicaffe COMMAND [FILE ...] [FLAG ...]"]
    for name in [command] if command else COMMANDS:
        entry = COMMANDS[name]
        files = " ".join(flag.upper() for flag in entry.positional)
        lines += ["", f"{name} {files}: {entry.__doc__}", *map(_describe, entry.flags)]
    lines += ["", "for every command:", *map(_describe, COMMON_FLAGS)]
    lines += ["", "A flag may be written -name value, --name value or --name=value."]
    return "\n".join([*lines, "mpicaffe --version prints the version."])


def _describe(name: str) -> str:
    flag = FLAGS[name]
    choices = f": {', '.join(flag.choices)}" if flag.choices else ""
    default = f" (default {flag.default})" if flag.default else ""
    return f"  --{name:<14} {flag.help}{choices}{default}"
