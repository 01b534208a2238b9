"""mpicaffe plot"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.errors import require
from mpicaffe.tools.plot import draw_runs
from mpicaffe.tools.runs import read_runs


@COMMANDS.register("plot")
class Plot(Command):
    """draw loss, accuracy and learning rate from logs or metrics files"""

    required = ("output",)
    rest = "log"
    root_only = True
    flags = {"output": Flag("the picture: .png, .svg or .pdf", "training.png")}

    def run(self) -> None:
        require(self.arguments.rest, "plot needs a training log or a metrics file")
        draw_runs(read_runs(self.arguments.rest), self.arguments.output)
