"""Images that are sorted into one folder for each class."""

import os
from collections.abc import Iterator, Sequence

from mpicaffe.data.folders import entries_of, files_under, is_image
from mpicaffe.data.lists import ImageList
from mpicaffe.errors import require, suggestion
from mpicaffe.log import log


def list_classes(root: str, names: Sequence[str] = ()) -> tuple[ImageList, list[str]]:
    """The images and the class names. `names` fixes the numbering, which is otherwise by name."""
    entries = entries_of(root)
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
        for file in files_under(path):
            if is_image(file):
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
        found = list(filter(is_image, files_under(path))) if os.path.isdir(path) else [path]
        require(found, f"{path}: holds no images")
        yield from found
