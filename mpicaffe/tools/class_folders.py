"""Images that are sorted into one folder for each class."""

import os
from collections.abc import Iterator, Sequence

from mpicaffe.data.lists import ImageList
from mpicaffe.errors import require, suggestion
from mpicaffe.formats.files import reading
from mpicaffe.log import log

_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".jp2", ".avif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_CLUTTER = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")  # left by file managers


def list_classes(root: str, names: Sequence[str] = ()) -> tuple[ImageList, list[str]]:
    """The images and the class names. `names` fixes the numbering, which is otherwise by name."""
    entries = _entries(root)
    folders = [entry.name for entry in entries if entry.is_dir()]
    require(folders, f"{root}: has no folder for each class; for other layouts, give a list file")
    if all(name.isdecimal() for name in folders):
        folders.sort(key=int)
    labels = {name: label for label, name in enumerate(names or map(str.strip, folders))}
    images = ImageList(root, os.path.join(root, ""))
    others = [entry.path for entry in entries if not entry.is_dir()]
    for folder in folders:
        path, name, before = os.path.join(root, folder), folder.strip(), len(images)
        require("\n" not in name, f"{path!r}: a class's name must be one line")
        require(
            name in labels, f"{path}: is not one of the given classes{suggestion(name, labels)}"
        )
        for file in _files(path):
            if _is_image(file):
                images.append(folder + file[len(path) :], len(images) + 1)
                images.labels.append(labels[name])
            else:
                others.append(file)
        if len(images) == before:
            log.warning("%s holds no images", path)
    require(images, f"{root}: its folders hold no images")
    if others:
        log.warning("Left out %d file(s), such as %s: no image of a class", len(others), others[0])
    return images, list(names or labels)


def find_images(paths: Sequence[str]) -> Iterator[str]:
    """The files that are named, and the images in the folders that are."""
    for path in paths:
        found = list(filter(_is_image, _files(path))) if os.path.isdir(path) else [path]
        require(found, f"{path}: holds no images")
        yield from found


def _is_image(path: str) -> bool:
    return path.lower().endswith(_IMAGE_SUFFIXES)


def _files(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    for entry in _entries(folder):
        yield from _files(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with reading(folder), os.scandir(folder) as entries:
        wanted = [entry for entry in entries if not entry.name.startswith(_CLUTTER)]
    return sorted(wanted, key=lambda entry: entry.name)
