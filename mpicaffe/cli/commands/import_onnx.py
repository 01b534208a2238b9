"""mpicaffe import_onnx"""

import os
from pathlib import Path

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import CommaList, Flag, Integer, Switch
from mpicaffe.cli.tool_flags import warnings_only
from mpicaffe.errors import import_extra, require
from mpicaffe.formats import binaryproto, hdf5
from mpicaffe.log import log
from mpicaffe.tools.output import new_file


@COMMANDS.register("import_onnx")
class ImportOnnx(Command):
    """turn an ONNX model into a deploy net and its weights"""

    positional = required = ("onnx", "model", "weights")
    root_only = True
    flags = {
        "onnx": Flag("the ONNX file to read"),
        "model": Flag("the deploy net to write"),
        "weights": Flag("the weights to write: the name ends in .caffemodel or .h5"),
        "blobs": CommaList("the values to end at, separated by commas, if not the file's outputs"),
        "height": Integer("the rows of the input, if the file leaves them free", least=1),
        "width": Integer("its columns", least=1),
        "colors": Flag(
            "the order that the file takes; the net takes bgr. By default rgb, "
            "unless export_onnx wrote the file",
            choices=("rgb", "bgr"),
        ),
        "overwrite": Switch("replace the outputs if they exist"),
    }

    def run(self) -> None:
        arguments = self.arguments
        paths = arguments.onnx, arguments.model, arguments.weights
        size = arguments.height, arguments.width
        require(all(size) or not any(size), "give both --height and --width, or neither")
        require(len(set(map(os.path.realpath, paths))) == 3, "the three files must be different")
        require(
            arguments.weights.endswith((".h5", ".caffemodel")),
            f"{arguments.weights}: the name must end in .caffemodel or .h5",
        )
        import_extra("onnx", "onnx", "import_onnx")
        from mpicaffe.tools.onnx_import import import_model

        with (
            new_file(arguments.model, overwrite=arguments.overwrite) as partial_net,
            new_file(arguments.weights, overwrite=arguments.overwrite) as partial_weights,
        ):
            with warnings_only():
                text, weights, notes = import_model(
                    arguments.onnx,
                    blobs=arguments.blobs,
                    size=size if all(size) else None,
                    colors=arguments.colors,
                )
            for note in notes:
                log.info("%s", note)
            Path(partial_net).write_text(text)
            writer = hdf5 if arguments.weights.endswith(".h5") else binaryproto
            writer.write_weights(partial_weights, weights)
