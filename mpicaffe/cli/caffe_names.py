"""Being started under the name of one of Caffe's programs."""

import os
import sys
from collections.abc import Sequence

from mpicaffe.tools.link import PROGRAMS


def caffe_name(argv: Sequence[str]) -> str:
    """That name, or nothing. A script that passes arguments of its own to `main` has none."""
    name = os.path.basename(sys.argv[0]).removesuffix(".bin")
    return name if name in PROGRAMS and list(argv) == sys.argv[1:] else ""


def with_command(name: str, argv: Sequence[str]) -> list[str]:
    """A tool's name is its command. Its defaults come first, so that the user's flags win."""
    return [*argv] if name in ("", "caffe") else [name, *PROGRAMS[name].defaults, *argv]
