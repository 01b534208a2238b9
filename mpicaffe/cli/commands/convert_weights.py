"""mpicaffe convert_weights"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, Flag
from mpicaffe.cli.tool_flags import OVERWRITE
from mpicaffe.formats import schema
from mpicaffe.tools.weight_conversion import convert_weights


@COMMANDS.register("convert_weights")
class ConvertWeights(Command):
    """convert weights between HDF5 and .caffemodel"""

    positional = required = ("weights", "output")
    root_only = True
    flags = {
        "weights": Flag("the weights to read"),
        "output": Flag("the file to write: its name ends in .caffemodel or .h5"),
        "model": Flag("the net, if it shares parameters or its weights are from early Caffe"),
        "overwrite": OVERWRITE,
    } | NET_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        net = self.job.load_model(schema.TEST, round_size=1) if arguments.model else None
        convert_weights(arguments.weights, arguments.output, net, overwrite=arguments.overwrite)
