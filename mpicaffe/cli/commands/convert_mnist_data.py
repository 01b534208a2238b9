"""mpicaffe convert_mnist_data"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.tool_flags import BACKEND, OVERWRITE
from mpicaffe.tools.small_sets import convert_mnist


@COMMANDS.register("convert_mnist_data")
class ConvertMnistData(Command):
    """make a database of MNIST's IDX files"""

    positional = required = ("images", "labels", "database")
    root_only = True
    flags = {
        "images": Flag("the IDX file of images, gzipped or not"),
        "labels": Flag("the IDX file of labels, gzipped or not"),
        "database": Flag("the database to write"),
        "backend": BACKEND,
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        arguments = self.arguments
        paths = arguments.images, arguments.labels, arguments.database
        convert_mnist(*paths, arguments.backend, overwrite=arguments.overwrite)
