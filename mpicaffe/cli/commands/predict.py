"""mpicaffe predict"""

import math
from dataclasses import replace

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, WEIGHTS, CommaList, Flag, Integer, Number
from mpicaffe.cli.tool_flags import IMAGE_FLAGS, image_size, load_deployment, warnings_only
from mpicaffe.data.class_names import read_class_names
from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import TransformationParameter
from mpicaffe.log import log
from mpicaffe.tools.class_folders import find_images
from mpicaffe.tools.output import print_lines
from mpicaffe.tools.predict import deploy_preprocessing, scores, top_classes

_BATCH = 16


@COMMANDS.register("predict")
class Predict(Command):
    """print the top classes of image files"""

    positional = required = ("model", "weights")
    rest = "image"
    root_only = True
    flags = {
        "model": Flag("the training net, or a deploy net"),
        "weights": WEIGHTS,
        "top": Integer("how many classes to print for each image", "5", least=1),
        "classes": Flag("the class names: a file of them, or a database that was made with them"),
        "blob": CommaList("the blob with the scores, if not the last"),
        "mean_file": Flag("a mean image to subtract"),
        "mean_value": CommaList("or a value, or one for each of B, G, R, separated by commas"),
        "scale": Number("what to multiply by after that"),
        **IMAGE_FLAGS,
    } | NET_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        require(arguments.rest, "predict needs image files, or folders of them")
        paths, top = list(find_images(arguments.rest)), arguments.top
        deployment = load_deployment(arguments, self.job, arguments.blob[:1])
        deployment.keep_last_output()
        with warnings_only():
            context = replace(self.job.context(seed=0), visible=deployment.outputs)
            net = deployment.build(context, arguments.weights, min(len(paths), _BATCH))
        if preprocessing := deployment.preprocessing:
            self._apply_flags(preprocessing.transform)
        else:
            transform = self._apply_flags(TransformationParameter())
            preprocessing = deploy_preprocessing(net, transform, image_size(arguments))
        log.info("The input is %s", preprocessing.describe())
        classes = arguments.classes
        names = read_class_names(classes) if classes else preprocessing.class_names
        rows = scores(net, deployment.outputs[0], preprocessing, paths)
        print_lines(top_classes(paths, rows, names, top))

    def _apply_flags(self, transform: TransformationParameter) -> TransformationParameter:
        arguments = self.arguments
        if arguments.given.keys() & {"mean_file", "mean_value"}:
            transform.ClearField("mean_file")
            try:
                transform.mean_value[:] = map(float, arguments.mean_value)
            except ValueError:
                transform.mean_value[:] = [math.nan]
            if not all(map(math.isfinite, transform.mean_value)):
                raise UserError("--mean_value must be numbers, separated by commas")
            if arguments.mean_file:
                transform.mean_file = arguments.mean_file
        if arguments.scale is not None:
            transform.scale = arguments.scale
        return transform
