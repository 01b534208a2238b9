"""Finding the images in a folder."""

import os
from collections.abc import Iterator

from mpicaffe.formats.files import reading

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".jp2", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_CLUTTER = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")  # left by file managers


def is_image(path: str) -> bool:
    return path.lower().endswith(_IMAGE_SUFFIXES)


def files_under(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    for entry in entries_of(folder):
        yield from files_under(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    with reading(folder), os.scandir(folder) as entries:
        wanted = [entry for entry in entries if not entry.name.startswith(_CLUTTER)]
    return sorted(wanted, key=lambda entry: entry.name)
