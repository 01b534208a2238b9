"""mpicaffe test"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import MODEL, NET_FLAGS, RANKS, WEIGHTS, CommaList, Flag, Integer, Switch
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.confusion import ClassScorer
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.solvers.coverage import DEFAULT_BATCHES, make_exact
from mpicaffe.solvers.evaluators import Outputs, create_evaluator
from mpicaffe.solvers.snapshots import start_nets
from mpicaffe.solvers.testing import run_test
from mpicaffe.tools import confusion


@COMMANDS.register("test")
class Test(Command):
    """score a model"""

    positional = required = ("model", "weights")
    flags = {
        "model": MODEL,
        "weights": WEIGHTS,
        "iterations": Integer("the number of batches; by default, every record once", least=1),
        "per_class": Switch("give each class's accuracy and IoU"),
        "confusion": CommaList("files for the confusion matrix: .csv, .png, .svg or .pdf"),
        "classes": Flag("the class names: a list, or a database made with them"),
        "overwrite": Switch("replace the files of --confusion, if they exist"),
        "ranks": RANKS,
    } | NET_FLAGS

    def run(self) -> None:
        arguments, is_root = self.arguments, not self.job.communicator.rank
        if is_root:
            confusion.check_paths(arguments.confusion, overwrite=arguments.overwrite)
        if arguments.overwrite and not arguments.confusion:
            log.warning("--overwrite is ignored: it is for --confusion")
        net = self.job.load_model(schema.TEST, round_size=arguments.iterations or DEFAULT_BATCHES)
        if not (arguments.iterations or arguments.as_caffe):
            make_exact(net)
        self._ask_for_classes(net)
        start_nets([net], arguments.weights)
        log.info("Running for %d iterations.", net.cursor.round_size)
        evaluator = create_evaluator(net)
        evaluation = run_test(evaluator, _log_batch if evaluator.logs_batches else None)
        log.info("Loss: %g", evaluation.loss)
        for line in (*evaluation.details, *evaluation.lines()):
            log.info("%s", line)
        for path in arguments.confusion if is_root else ():
            with_matrix = [scores for scores in evaluation.classes if scores.has_iou]
            require(
                with_matrix, f"{path}: is not written, as the net's evaluator counts no classes"
            )
            confusion.write_confusion(with_matrix[-1], path)

    def _ask_for_classes(self, net: Net) -> None:
        """Of several layers that count guesses, the last has the net's own."""
        arguments = self.arguments
        flag = next((f for f in ("confusion", "per_class", "classes") if getattr(arguments, f)), "")
        if not flag:
            return
        layers = [node.layer for node in net.nodes if isinstance(node.layer, ClassScorer)]
        layers = [layer for layer in layers if layer.top_k == 1]
        require(layers, f"--{flag} needs an Accuracy layer with top_k 1, and {net.origin} has none")
        layer = layers[-1]
        layer.per_class = True
        if arguments.classes:
            layer.name_classes(arguments.classes)
        classes = layer.score_shape[1]
        require(
            not arguments.confusion or classes <= confusion.MOST_CLASSES,
            f"--confusion takes up to {confusion.MOST_CLASSES} classes, not {classes}; "
            "--per_class takes any number",
        )


def _log_batch(batch: int, outputs: Outputs) -> None:
    for name, values in outputs.items():
        for value in values.flat:
            log.info("Batch %d, %s = %g", batch, name, value)
