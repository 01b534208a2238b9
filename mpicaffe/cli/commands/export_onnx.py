"""mpicaffe export_onnx"""

import json
from pathlib import Path

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, WEIGHTS, CommaList, Flag
from mpicaffe.cli.tool_flags import IMAGE_FLAGS, OVERWRITE, load_deployment, warnings_only
from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.errors import import_extra, located
from mpicaffe.log import log
from mpicaffe.tools.deploy import Deployment
from mpicaffe.tools.detections import ROWS
from mpicaffe.tools.output import new_file


@COMMANDS.register("export_onnx")
class ExportOnnx(Command):
    """write a trained net as an ONNX model"""

    positional = ("model", "weights", "output")
    required = ("model", "output")
    root_only = True
    flags = {
        "model": Flag("a deploy net, or the training net"),
        "weights": WEIGHTS,
        "output": Flag("the ONNX file to write"),
        "blobs": CommaList("the outputs, separated by commas, if not the net's own"),
        "overwrite": OVERWRITE,
        "level": NET_FLAGS["level"],
        "stage": NET_FLAGS["stage"],
        "dialect": NET_FLAGS["dialect"],
    } | IMAGE_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        import_extra("onnx", "onnx", "export_onnx")
        from mpicaffe.tools.onnx_export import build_model, check_layer_types

        deployment = load_deployment(arguments, self.job, arguments.blobs)
        with located(deployment.origin):
            check_layer_types(deployment.layers)
        path, preprocessing = arguments.output, deployment.preprocessing
        if not preprocessing and arguments.given.keys() & {"resize_height", "resize_width"}:
            log.warning("--resize_height and --resize_width are ignored: the net has its own size")
        with new_file(path, overwrite=arguments.overwrite) as partial:
            with warnings_only():
                context = Context(create_engine("reference", "float32", 1), seed=0)
                net = deployment.build(context, arguments.weights, batch=1)
                model = build_model(net, deployment.outputs)
            if preprocessing:
                log.info("Give the model %s", preprocessing.describe())
            for key, value in _metadata(deployment).items():
                model.metadata_props.add(key=key, value=value)
            for kind, ends in (("Input", model.graph.input), ("Output", model.graph.output)):
                for end in ends:
                    sizes = [
                        dim.dim_param or dim.dim_value for dim in end.type.tensor_type.shape.dim
                    ]
                    log.info('%s "%s": %s', kind, end.name, " x ".join(map(str, sizes)) or "scalar")
            Path(partial).write_bytes(model.SerializeToString())


def _metadata(deployment: Deployment) -> dict[str, str]:
    entries, names, labels = {}, {}, range(0)
    if preprocessing := deployment.preprocessing:
        entries["input"], names = preprocessing.describe(), preprocessing.class_names
        labels = range(len(names))
    for top, detector in deployment.detectors.items():
        entries["output"] = f'"{top}" has {ROWS}'
        names, labels = detector.class_names() or names, range(max(detector.labels) + 1)
    if names:
        entries["classes"] = json.dumps([names.get(label, "") for label in labels])
    return entries
