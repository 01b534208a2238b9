"""mpicaffe predict"""

import math
from collections.abc import Sequence
from dataclasses import replace

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, WEIGHTS, CommaList, Flag, Integer, Number, Switch
from mpicaffe.cli.tool_flags import IMAGE_FLAGS, image_size, load_deployment, warnings_only
from mpicaffe.data.class_names import read_class_names
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import TransformationParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.tools.class_folders import find_images
from mpicaffe.tools.deploy import Deployment
from mpicaffe.tools.detections import Detector
from mpicaffe.tools.drawing import Pictures
from mpicaffe.tools.output import print_lines
from mpicaffe.tools.predict import deploy_preprocessing, detections, own_shape, scores, top_classes
from mpicaffe.tools.preprocessing import MaskPreprocessing, Preprocessing
from mpicaffe.tools.segmenting import Segmenter, shares

_BATCH, _DETECTION_BATCH = 16, 4  # a detector's images are larger
_TOP, _THRESHOLD = 5, 0.5
_MASK_FLAGS = ("masks", "draw", "tile")


@COMMANDS.register("predict")
class Predict(Command):
    """print the top classes of image files, or find boxes or masks in them"""

    positional = required = ("model", "weights")
    rest = "image"
    root_only = True
    flags = {
        "model": Flag("the training net, or a deploy net"),
        "weights": WEIGHTS,
        "top": Integer(
            f"how many to print for each image, if not {_TOP} classes or all boxes", None, least=1
        ),
        "classes": Flag("the class names: a list, a label map, or a database made with them"),
        "threshold": Number(
            f"the score that a box, or a pixel's only one, must exceed, if not {_THRESHOLD}",
            least=0,
        ),
        "draw": Flag("a folder for copies of the images, with their boxes or masks drawn"),
        "masks": Flag("a folder for PNGs that have each pixel's class"),
        "tile": Switch("for masks: keep each image's scale, and cover it with tiles of the input"),
        "overwrite": Switch("replace the pictures in those folders"),
        "blob": CommaList("the blob with the scores, if not the last"),
        "mean_file": Flag("a mean image to subtract"),
        "mean_value": CommaList("or a value, or one for each of B, G, R, separated by commas"),
        "std_value": CommaList("what to divide by after that: one value, or one for each channel"),
        "scale": Number("what to multiply by after that"),
        "center_fraction": Number("scale each image, so that the input is this much of its side"),
        **IMAGE_FLAGS,
    } | NET_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        require(arguments.rest, "predict needs image files, or folders of them")
        paths = list(find_images(arguments.rest))
        deployment = load_deployment(arguments, self.job, arguments.blob[:1])
        deployment.keep_last_output()
        known, wants_masks = deployment.preprocessing, arguments.given.keys() & _MASK_FLAGS
        if detector := deployment.detectors.get(deployment.outputs[0]):
            self._refuse(deployment, ("masks", "tile"), "nets that label pixels", "holds boxes")
            self._detect(deployment, detector, paths)
        elif isinstance(known, MaskPreprocessing) or (
            wants_masks and not (known and known.has_boxes)
        ):
            self._segment(deployment, paths)
        else:
            self._classify(deployment, paths)

    def _classify(self, deployment: Deployment, paths: list[str]) -> None:
        arguments, output = self.arguments, deployment.outputs[0]
        self._refuse(
            deployment, ("threshold", "overwrite", *_MASK_FLAGS), "boxes and masks", "holds neither"
        )
        net, preprocessing = self._build(deployment, min(len(paths), _BATCH))
        classes = arguments.classes
        names = read_class_names(classes) if classes else list(preprocessing.class_names.values())
        rows = scores(net, output, preprocessing, paths)
        print_lines(top_classes(paths, rows, names, arguments.top or _TOP))

    def _detect(self, deployment: Deployment, detector: Detector, paths: list[str]) -> None:
        arguments, known = self.arguments, deployment.preprocessing
        require(arguments.draw or "overwrite" not in arguments.given, "--overwrite needs --draw")
        if arguments.threshold is not None:
            require(arguments.threshold < 1, "--threshold must be below 1, as scores are")
            detector.threshold = arguments.threshold
        else:
            detector.threshold = max(detector.threshold, _THRESHOLD)
        if arguments.classes:
            names = detector.read_names(arguments.classes)
        else:
            names = detector.class_names() or (known.class_names if known else {})
        pictures = None
        if arguments.draw:
            pictures = Pictures(arguments.draw, paths, names, overwrite=arguments.overwrite)
        if known and not (known.size or known.crop):
            net, preprocessing = self._build(deployment, 1, own_shape(paths[0], known))
        else:
            net, preprocessing = self._build(deployment, min(len(paths), _DETECTION_BATCH))
        empty, results = 0, detections(net, deployment.outputs[0], preprocessing, paths)
        for path, found in zip(paths, results, strict=True):
            best, empty = found[: arguments.top], empty + (not found)
            if pictures:
                pictures.write(path, best)
            if not print_lines(each.line(path, names) for each in best) and not pictures:
                return
        if empty:
            log.info("%d image(s) have no box with a score above %g", empty, detector.threshold)

    def _segment(self, deployment: Deployment, paths: list[str]) -> None:
        from mpicaffe.tools.mask_files import MaskFiles, make_palette  # which loads Pillow

        arguments, known = self.arguments, deployment.preprocessing
        folders = arguments.masks, arguments.draw
        require(any(folders) or not arguments.overwrite, "--overwrite needs --masks or --draw")
        names = known.class_names if known else {}
        if arguments.classes:
            names = dict(enumerate(read_class_names(arguments.classes)))
        files = MaskFiles(paths, *folders, names, overwrite=arguments.overwrite)
        segmenter = self._segmenter(deployment, paths[0])
        classes = max(segmenter.scores, 2)
        if names and len(names) != classes:
            log.warning("There are %d class names for %d classes", len(names), classes)
        palette = make_palette(
            classes, known.palette if isinstance(known, MaskPreprocessing) else ()
        )
        for path in paths:
            labels = segmenter.labels(path)
            files.write(path, labels, palette)
            if not print_lines(shares(path, labels, names)[: arguments.top]) and not any(folders):
                return

    def _segmenter(self, deployment: Deployment, first: str) -> Segmenter:
        arguments, known = self.arguments, deployment.preprocessing
        if (last := deployment.last_layer()).type == "ArgMax":  # scores can be resized smoothly
            deployment.outputs = last.bottom[:1]
            deployment.keep_last_output()
        has_size = not known or known.size or known.crop
        net = self._net(deployment, 1, own_shape(first, known) if known and not has_size else None)
        given = self._preprocessing(deployment, net)
        preprocessing = MaskPreprocessing(
            given.channels, given.size, given.transform, short_side=given.short_side
        )
        if arguments.tile:
            require(has_size, "--tile needs a size: give --resize_height and --resize_width")
            preprocessing.keep_scale()
        threshold = arguments.threshold
        if threshold is None and deployment.last_layer().type == "Sigmoid":
            threshold = _THRESHOLD
        segmenter = Segmenter(net, deployment.outputs[0], preprocessing, threshold)
        if segmenter.scores > 1:
            self._refuse(deployment, ["threshold"], "a single score", f"has {segmenter.scores}")
        log.info("The input is %s", preprocessing.describe())
        return segmenter

    def _refuse(self, deployment: Deployment, flags: Sequence[str], use: str, fault: str) -> None:
        output = f'"{deployment.outputs[0]}" of {deployment.origin}'
        for flag in flags:
            require(
                flag not in self.arguments.given,
                f"--{flag} is for {use}, but {output} {fault}",
            )

    def _build(
        self, deployment: Deployment, batch: int, image: Shape | None = None
    ) -> tuple[Net, Preprocessing]:
        net = self._net(deployment, batch, image)
        preprocessing = self._preprocessing(deployment, net)
        log.info("The input is %s", preprocessing.describe())
        return net, preprocessing

    def _net(self, deployment: Deployment, batch: int, image: Shape | None) -> Net:
        with warnings_only():
            context = replace(self.job.context(seed=0), visible=deployment.outputs)
            return deployment.build(context, self.arguments.weights, batch, image)

    def _preprocessing(self, deployment: Deployment, net: Net) -> Preprocessing:
        if preprocessing := deployment.preprocessing:
            require(
                self.arguments.center_fraction is None or preprocessing.resized_crop,
                "--center_fraction is for a deploy net, or a data layer with resized_crop_param",
            )
            self._apply_flags(preprocessing.transform)
        else:
            transform = self._apply_flags(TransformationParameter())
            preprocessing = deploy_preprocessing(net, transform, image_size(self.arguments))
        return preprocessing

    def _apply_flags(self, transform: TransformationParameter) -> TransformationParameter:
        arguments = self.arguments
        if arguments.given.keys() & {"mean_file", "mean_value"}:
            transform.ClearField("mean_file")
            _set_numbers(transform, "mean_value", arguments.mean_value)
            if arguments.mean_file:
                transform.mean_file = arguments.mean_file
        if "std_value" in arguments.given:
            _set_numbers(transform, "std_value", arguments.std_value)
        if arguments.center_fraction is not None:
            transform.resized_crop_param.center_fraction = arguments.center_fraction
        if arguments.scale is not None:
            transform.scale = arguments.scale
        return transform


def _set_numbers(transform: TransformationParameter, name: str, words: list[str]) -> None:
    numbers = getattr(transform, name)
    try:
        numbers[:] = map(float, words)
    except ValueError:
        numbers[:] = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise UserError(f"--{name} must be numbers, separated by commas")
