"""mpicaffe create_label_map"""

from pathlib import Path

from google.protobuf.text_format import MessageToString

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag, Switch
from mpicaffe.cli.tool_flags import OVERWRITE
from mpicaffe.tools.output import new_file


@COMMANDS.register("create_label_map")
class CreateLabelMap(Command):
    """make SSD's label map from a list of classes"""

    positional = required = ("list", "output")
    root_only = True
    flags = {
        "list": Flag("lines of a name, perhaps its label, and then perhaps a name to display"),
        "output": Flag("the label map to write"),
        "include_background": Switch("begin with the background, as the label 0"),
        "delimiter": Flag("the characters that part a line's fields", " "),
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        from mpicaffe.forks.ssd.annoset.lists import make_label_map

        arguments = self.arguments
        background = arguments.include_background
        label_map = make_label_map(arguments.list, arguments.delimiter, background=background)
        with new_file(arguments.output, overwrite=arguments.overwrite) as partial:
            Path(partial).write_text(MessageToString(label_map, as_utf8=True), "utf-8")
