"""mpicaffe convert_imageset"""

import os
from typing import Any

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Arguments, Flag, Integer, Switch
from mpicaffe.cli.tool_flags import BACKEND, IMAGE_FLAGS, OVERWRITE, image_size
from mpicaffe.data.class_names import read_class_names, write_class_names
from mpicaffe.data.lists import read_image_list
from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.tools import class_folders
from mpicaffe.tools.database_writer import new_database
from mpicaffe.tools.imageset import Conversion, can_encode, write_images


@COMMANDS.register("convert_imageset")
class ConvertImageset(Command):
    """make a database of the images in a list, or in a folder for each class"""

    positional = ("root", "list", "database")
    root_only = True
    flags = {
        "root": Flag("the folder that holds the images"),
        "list": Flag("lines of a path and a label; without it, each folder in ROOT is a class"),
        "database": Flag("the database to write"),
        "backend": BACKEND,
        **IMAGE_FLAGS,
        "check_size": Switch("refuse images of different sizes"),
        "encoded": Switch("store compressed images"),
        "encode_type": Flag("store them in this format, such as jpg or png"),
        "shuffle": Switch("store them in a random order; the default without a list"),
        "seed": Integer("the seed of that order", "0", least=0),
        "classes": Flag("the class names: a file of them, or a database that was made with them"),
        "skip_unreadable": Switch("leave out the images that cannot be read"),
        "workers": Integer("how many images to decode at once; 0: one for each core", "0", least=0),
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        arguments = self.arguments
        root, source, path = arguments.root, arguments.list, arguments.database
        if not path:
            source, path = "", source
        require(
            path and (root or source),
            "convert_imageset needs ROOT LIST DATABASE, or FOLDER DATABASE for a folder of classes",
        )
        # In the order of the folders, a batch would hold one class.
        shuffle = arguments.shuffle if "shuffle" in arguments.given else not source
        conversion = Conversion(**conversion_options(arguments, shuffle=shuffle))
        classes = arguments.classes
        names = read_class_names(classes) if classes else []
        backend, overwrite = arguments.backend, arguments.overwrite
        if source:
            images = read_image_list(source, prefix(root))
            require(
                not names or 0 <= min(images.labels) <= max(images.labels) < len(names),
                f"{source}: has labels outside the {len(names)} classes of {classes}",
            )
        else:
            images, names = class_folders.list_classes(root, names)
            log.info(
                "%d classes: %s", len(names), ", ".join(names[:20]) + " ..." * (len(names) > 20)
            )
        with new_database(path, backend, overwrite=overwrite) as writer:
            write_images(images, conversion, writer)
            if names:
                write_class_names(writer.folder, names)


def prefix(root: str) -> str:
    """What goes in front of a list's paths. As in Caffe, it may be the start of a name."""
    return os.path.join(root, "") if os.path.isdir(root) else root


def conversion_options(arguments: Arguments, *, shuffle: bool) -> dict[str, Any]:
    """The fields of a Conversion."""
    kind = arguments.encode_type
    require(not kind or can_encode(kind), f'--encode_type: "{kind}" is no image format')
    if "seed" in arguments.given and not shuffle:
        log.warning("--seed is ignored without --shuffle")
    return {
        "color": not arguments.gray,
        "size": image_size(arguments),
        "encoded": arguments.encoded or bool(kind),
        "encode_type": kind,
        "check_size": arguments.check_size,
        "skip_unreadable": arguments.skip_unreadable,
        "shuffle_seed": arguments.seed if shuffle else None,
        "workers": arguments.workers,
    }
