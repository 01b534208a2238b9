"""mpicaffe convert_cifar_data"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.tool_flags import BACKEND, OVERWRITE
from mpicaffe.tools.small_sets import convert_cifar


@COMMANDS.register("convert_cifar_data")
class ConvertCifarData(Command):
    """make a training and a test database of CIFAR-10's binary files"""

    positional = required = ("input", "output", "backend")
    root_only = True
    flags = {
        "input": Flag("the folder with data_batch_1.bin to data_batch_5.bin and test_batch.bin"),
        "output": Flag("the folder for the two databases"),
        "backend": BACKEND,
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        arguments = self.arguments
        convert_cifar(
            arguments.input, arguments.output, arguments.backend, overwrite=arguments.overwrite
        )
