"""Files of class names, which a database may hold beside its records."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import require

CLASSES_FILE = "classes.txt"  # inside a database's folder, where Caffe does not mind it


def read_class_names(path: str) -> list[str]:
    """From a file with a name on each line, or from the database that holds one."""
    if os.path.isdir(path):
        path = os.path.join(path, CLASSES_FILE)
    names = [line for _, line in numbered_lines(path)]
    require(names, f"{path}: names no classes")
    return names


def stored_class_names(database: str) -> list[str]:
    has_names = os.path.isfile(os.path.join(database, CLASSES_FILE))
    return read_class_names(database) if has_names else []


def write_class_names(database: str, names: Sequence[str]) -> None:
    Path(database, CLASSES_FILE).write_bytes(b"".join(os.fsencode(name) + b"\n" for name in names))
