"""The lists that the converters read, and the small files that they make of them."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from mpicaffe.data.images import read_image
from mpicaffe.data.lists import FileList, numbered_lines
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import schema
from mpicaffe.tools.progress import track
from mpicaffe.tools.workers import map_in_order

_LABEL = re.compile(r"-?\d{1,9}", re.ASCII)
_OTHER_DELIMITER = re.compile(r"([,;\t])\s*\d+(\1|$)")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def read_pairs(source: str, root: str) -> tuple[FileList, FileList]:
    """Lines of an image and its annotation file. `root` goes in front of both."""
    images, annotations = FileList(source, root), FileList(source, root)
    for number, line in _entries(source):
        gaps = list(re.finditer(r"\s+", line))
        if len(gaps) > 1:  # a name has spaces
            gaps = [gap for gap in gaps if os.path.isfile(root + line[: gap.start()].strip('"'))]
        require(
            gaps,
            f"{source}:{number}: expected an image that exists, a space and its annotation file, "
            f"not {line[:80]!r}",
        )
        images.append(line[: gaps[0].start()], number)
        annotations.append(line[gaps[0].end() :], number)
    require(images, f"{source}: names no images")
    return images, annotations


def name_size_lines(images: FileList, name_id_file: str) -> Iterator[str]:
    """Each image's name, or its number in `name_id_file`, with its height and width."""
    ids = _read_ids(name_id_file) if name_id_file else None

    def measure(index: int) -> str:
        name = PurePath(images.name(index).replace("\\", "/")).stem
        with located(images.place(index)):
            require(ids is None or name in ids, f"{name_id_file} has no line for {name}")
            height, width, _ = read_image(images.path(index), color=False).shape
        return f"{ids[name] if ids else name} {height} {width}\n"

    yield from track(map_in_order(measure, range(len(images))), len(images), "images")


def _read_ids(path: str) -> dict[str, int]:
    ids: dict[str, int] = {}
    for number, line in _entries(path):
        name, *rest = line.rsplit(None, 1)
        with located(f"{path}:{number}"):
            require(rest and _LABEL.fullmatch(rest[0]), "expected a name, a space and a number")
            require(name not in ids, f"{name} has a line already")
        ids[name] = int(rest[0])
    return ids


def make_label_map(path: str, delimiters: str, *, background: bool) -> Any:
    """From lines of a name, perhaps its label, and then perhaps a name to display."""
    label_map = schema.LabelMap()
    if background:
        label_map.item.add(name="none_of_the_above", label=0, display_name="background")
    separator = f"[{re.escape(delimiters)}]" if delimiters.strip() else r"\s+"
    names, width = {item.name for item in label_map.item}, 0
    for number, line in _entries(path):
        fields = [
            field.strip() for field in re.split(separator, line.rstrip(delimiters), maxsplit=2)
        ]
        name, width = fields[0], width or len(fields)
        label = fields[1] if fields[1:] else str(len(label_map.item))
        with located(f"{path}:{number}"):
            hint = "; for names with spaces, give another --delimiter"
            require(not _STRAY_BYTE.search(line), "is not UTF-8; save it as that")
            if other := _OTHER_DELIMITER.search(name):
                raise UserError(f"its fields are parted by {other[1]!r}; give that as --delimiter")
            require(
                len(fields) == width, f"has {len(fields)} field(s), the first line {width}{hint}"
            )
            require(name and _LABEL.fullmatch(label), f"expected a name, and then a number{hint}")
            require(name not in names, f"{name!r} has a line already")
            require(not background or int(label), "the label 0 is the background's")
        names.add(name)
        label_map.item.add(name=name, label=int(label), display_name=(*fields, name, name)[2])
    require(width, f"{path}: names no classes")
    return label_map


def _entries(path: str) -> Iterator[tuple[int, str]]:
    """A # with a space after it begins a line of comment."""
    return (entry for entry in numbered_lines(path) if entry[1].split(None, 1)[0] != "#")
