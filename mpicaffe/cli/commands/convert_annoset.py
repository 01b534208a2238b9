"""mpicaffe convert_annoset"""

from typing import Any

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.commands.convert_imageset import ConvertImageset, conversion_options, prefix
from mpicaffe.cli.flags import Flag, Integer, Switch
from mpicaffe.data.lists import read_image_list
from mpicaffe.errors import UserError, require
from mpicaffe.log import log
from mpicaffe.tools.database_writer import new_database


@COMMANDS.register("convert_annoset")
class ConvertAnnoset(Command):
    """make a database of images and their boxes, for SSD's AnnotatedData"""

    positional = ("root", "list", "database")
    required = ("list", "database")
    root_only = True
    flags = {
        **{name: flag for name, flag in ConvertImageset.flags.items() if name != "classes"},
        "root": Flag("the folder that holds the images and the annotations"),
        "list": Flag("lines of an image's path, and its annotation file's or its label"),
        "shuffle": Switch("store them in a random order"),
        "skip_unreadable": Switch(
            "leave out images that cannot be read, or whose annotation cannot"
        ),
        "anno_type": Flag(
            "what the images have", "classification", ("classification", "detection")
        ),
        "label_type": Flag("the annotation files' format", "xml", ("xml", "json", "txt")),
        "label_map_file": Flag("the label of each class's name"),
        "check_label": Switch("refuse a label map that has a name twice"),
        "min_dim": Integer("enlarge each image until its shorter side has this many pixels", "0"),
        "max_dim": Integer("shrink each image until its longer side has this many pixels", "0"),
    }

    def run(self) -> None:
        from mpicaffe.forks.ssd.annoset import converter, lists

        arguments = self.arguments
        conversion, root = converter.AnnosetConversion(**self._options()), prefix(arguments.root)
        database = new_database(
            arguments.database, arguments.backend, overwrite=arguments.overwrite
        )
        if arguments.anno_type == "detection":
            require(
                arguments.label_map_file or arguments.label_type == "txt",
                "--label_map_file is missing, which gives each class's name its label",
            )
            images, annotations = lists.read_pairs(arguments.list, root)
            with database as writer:
                converter.write_annotated(images, annotations, conversion, writer)
            return
        for name in sorted(
            {"label_type", "label_map_file", "check_label"} & arguments.given.keys()
        ):
            log.warning("--%s is ignored without --anno_type=detection", name)
        try:
            labelled = read_image_list(arguments.list, root)
        except UserError as error:
            raise UserError(f"{error} (annotation files need --anno_type=detection)") from None
        with database as writer:
            converter.write_classified(labelled, conversion, writer)

    def _options(self) -> dict[str, Any]:
        arguments = self.arguments
        options = conversion_options(arguments, shuffle=arguments.shuffle)
        options |= {name: max(0, getattr(arguments, name)) for name in ("min_dim", "max_dim")}
        if options["size"] and (options["min_dim"] or options["max_dim"]):
            log.warning(
                "--resize_height and --resize_width are ignored with --min_dim or --max_dim"
            )
            options["size"] = None
        labels = "label_type", "label_map_file", "check_label"
        return options | {name: getattr(arguments, name) for name in labels}
