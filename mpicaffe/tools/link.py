"""Laying out a folder as a built Caffe would be, with mpicaffe behind every name."""

import os
import shlex
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mpicaffe.errors import require
from mpicaffe.formats.files import read_bytes, replacing, writing


class Program(NamedTuple):
    folder: str  # under build/
    defaults: tuple[str, ...] = ()  # the flags that make our command do as Caffe's does


# Each but the first is the command of the same name.
PROGRAMS = {
    "caffe": Program("tools"),
    "compute_image_mean": Program("tools"),
    "convert_annoset": Program("tools", ("--skip_unreadable",)),
    "convert_cifar_data": Program("examples/cifar10"),
    "convert_imageset": Program("tools", ("--skip_unreadable",)),
    "convert_mnist_data": Program("examples/mnist"),
    "create_label_map": Program("tools", ("--overwrite",)),
    "extract_features": Program("tools"),
    "get_image_size": Program("tools", ("--overwrite",)),
    "upgrade_net_proto_binary": Program("tools", ("--overwrite",)),
    "upgrade_net_proto_text": Program("tools", ("--overwrite",)),
    "upgrade_solver_proto_text": Program("tools", ("--overwrite",)),
}

_START = "import sys, mpicaffe; del sys.argv[0]; sys.exit(mpicaffe.main())"
_PACKAGE = '''"""Makes `import caffe` give mpicaffe."""

import os

from mpicaffe.layers.python_modules import take_over_caffe

take_over_caffe(os.path.dirname(os.path.abspath({})))
'''


def link(root: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files that are ours now, and the user's own that are in the way of others."""
    require(root.is_dir() or not os.path.lexists(root), f"{root}: is not a folder")
    written, kept = [], []
    for path, text in _files(root):
        if obstacle := _obstacle(path):
            kept.append(obstacle)
        else:
            _write(path, text)
            written.append(path)
    return written, list(dict.fromkeys(kept))


def _files(root: Path) -> Iterator[tuple[Path, str]]:
    for name, program in PROGRAMS.items():
        # Not a symbolic link: there may be no `mpicaffe` script, as after pip install --target.
        start = shlex.join([sys.executable, "-P", "-c", _START, name])
        for suffix in ("", ".bin"):
            yield (
                root / "build" / program.folder / (name + suffix),
                f'#!/bin/sh\nexec {start} "$@"\n',
            )
    package = root / "python" / "caffe"
    if _obstacle(package / "__init__.py") != package / "__init__.py":
        yield package / "__init__.py", _PACKAGE.format("__file__")
    elif compiled := sorted(package.glob("_caffe*.so")):
        yield compiled[0], ""  # a pycaffe that has been built, which we would break
    else:
        # Caffe's own __init__.py first imports .pycaffe, and a folder goes before pycaffe.py.
        yield package / "pycaffe" / "__init__.py", _PACKAGE.format("__path__[0]")


def _obstacle(path: Path) -> Path | None:
    """The user's file that has this name, or that of one of its folders."""
    if os.path.lexists(path):
        return None if _is_ours(path) else path
    nearest = next(folder for folder in path.parents if os.path.lexists(folder))
    return None if nearest.is_dir() else nearest


def _is_ours(path: Path) -> bool:
    """One that the user has edited is the user's."""
    if path.is_symlink() or not path.is_file():
        return False
    content = read_bytes(str(path), 1 << 16)
    return content == _signed(content[: content.rfind(b"\n", 0, -1) + 1])


def _signed(content: bytes) -> bytes:
    return content + b"# Written by mpicaffe link (checksum %08x).\n" % zlib.crc32(content)


def _write(path: Path, text: str) -> None:
    with writing(str(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(str(path)) as name:
        partial = Path(name)
        partial.write_bytes(_signed(os.fsencode(text)))
        if path.suffix != ".py":
            mode = partial.stat().st_mode
            partial.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
