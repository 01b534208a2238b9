"""mpicaffe draw"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import MODEL, Flag, Switch
from mpicaffe.errors import require
from mpicaffe.formats import prototxt, schema
from mpicaffe.log import log
from mpicaffe.pycaffe.draw import DIRECTIONS, draw_net_to_file


@COMMANDS.register("draw")
class Draw(Command):
    """draw a net's layers and blobs"""

    positional = required = ("model", "output")
    root_only = True
    flags = {
        "model": MODEL,
        "output": Flag("the picture: .png, .svg, .pdf, or .raw for Graphviz's input"),
        "rankdir": Flag("the direction from input to output", "LR", DIRECTIONS),
        "phase": Flag("whose layers to draw", "ALL", ("TRAIN", "TEST", "ALL")),
        "display_lrm": Switch("show each layer's lr_mult"),
    }

    def run(self) -> None:
        arguments = self.arguments
        model, output = arguments.model, arguments.output
        net = prototxt.read_net(model)
        require(net.layer, f"{model}: has no layers")
        phase = {"TRAIN": schema.TRAIN, "TEST": schema.TEST}.get(arguments.phase)
        direction, multipliers = arguments.rankdir, arguments.display_lrm
        draw_net_to_file(net, output, direction, phase, multipliers)
        log.info("Drew %s in %s", model, output)
