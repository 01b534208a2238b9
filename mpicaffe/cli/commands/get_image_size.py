"""mpicaffe get_image_size"""

import os

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.tool_flags import OVERWRITE
from mpicaffe.tools.output import new_file


@COMMANDS.register("get_image_size")
class GetImageSize(Command):
    """list images' names and sizes, as SSD's name_size_file has them"""

    positional = ("root", "list", "output")
    required = ("list", "output")
    root_only = True
    flags = {
        "root": Flag("the folder that holds the images"),
        "list": Flag("the list that convert_annoset reads"),
        "output": Flag("the file to write"),
        "name_id_file": Flag("lines of an image's name, and the number to write in its place"),
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        from mpicaffe.forks.ssd.annoset.lists import name_size_lines, read_pairs

        arguments = self.arguments
        images, _ = read_pairs(arguments.list, os.path.join(arguments.root, ""))
        with (
            new_file(arguments.output, overwrite=arguments.overwrite) as partial,
            open(partial, "wb") as file,
        ):
            file.writelines(map(os.fsencode, name_size_lines(images, arguments.name_id_file)))
