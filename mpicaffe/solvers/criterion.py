"""The test output that `keep_best` names, and whether more or less of it is better."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mpicaffe.errors import require, suggestion
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.layers.confusion import ClassScorer
from mpicaffe.log import log
from mpicaffe.net.node import Node
from mpicaffe.solvers.class_scores import empty_scores
from mpicaffe.solvers.coverage import batches_per_test
from mpicaffe.solvers.evaluators import Evaluation

# For an output whose layer does not tell: the words in its name that do.
_WORDS = {"loss": -1, "error": -1, "err": -1, "accuracy": 1, "acc": 1, "iou": 1, "miou": 1}
_OF_CLASSES = re.compile(r"/(mean_\w+|(iou/)?class\d+)$")


@dataclass(frozen=True)
class Criterion:
    output: str
    sign: int  # 1 if higher is better, and -1 if lower is

    def read(self, evaluation: Evaluation) -> float:
        _require_known(self.output, [n for n, each in evaluation.scores.items() if each.size == 1])
        return float(evaluation.scores[self.output].item())

    def beats(self, value: float, best: float | None, margin: float = 0) -> bool:
        return math.isfinite(value) and (best is None or self.sign * (value - best) > margin)


def check_best_options(param: SolverParameter) -> None:
    if not param.keep_best:
        require(not param.patience, "patience needs keep_best, to name the test output to watch")
        for field in ("best_mode", "best_test_net", "min_delta"):
            if param.HasField(field):
                log.warning("%s is ignored without keep_best", field)
        return
    require(0 <= param.min_delta < math.inf, "min_delta must be a number, and not negative")
    if param.min_delta and not param.patience:
        log.warning("min_delta is ignored without patience")
    index = param.best_test_net
    require(
        any(batches_per_test(param)[index : index + 1]),
        f"keep_best needs a test, but there is no test_iter above 0 for test net #{index}",
    )


def find_criterion(param: SolverParameter, nodes: Sequence[Node]) -> Criterion:
    """`nodes` are the test net's."""
    output = param.keep_best
    _require_known(output, _single_scores(nodes, output))
    if param.HasField("best_mode"):
        return Criterion(output, 1 if param.best_mode == SolverParameter.MAX else -1)
    words = re.findall("[a-z]+", output.lower())
    signs = _signs_by_layer(output, nodes) or {_WORDS[word] for word in words if word in _WORDS}
    require(
        len(signs) == 1,
        f'nothing tells whether a higher or a lower "{output}" is better; '
        "add best_mode: MAX or best_mode: MIN",
    )
    return Criterion(output, signs.pop())


def _single_scores(nodes: Sequence[Node], wanted: str) -> list[str]:
    """The scores that a test will give as one number each, without the unwanted classes'."""
    unread: dict[str, bool] = {}
    means = []
    for node in nodes:
        layer, param = node.layer, node.layer.param
        for name in param.bottom:
            unread.pop(name, None)
        for name, blob in zip(param.top, node.top, strict=False):
            unread[name] = blob.count == 1 or param.type == "DetectionEvaluate"
        if isinstance(layer, ClassScorer) and layer.per_class:
            scores = empty_scores(layer)
            means += [*scores.means(), *scores.by_class().keys() & {wanted}]
    return sorted(name for name, is_single in unread.items() if is_single) + means


def _signs_by_layer(output: str, nodes: Sequence[Node]) -> set[int]:
    """This comes before the name: GoogLeNet's accuracy is called loss3/top-1."""
    for node in reversed(nodes):
        param = node.layer.param
        is_score = isinstance(node.layer, ClassScorer) or param.type == "DetectionEvaluate"
        if is_score and {output, _OF_CLASSES.sub("", output)}.intersection(param.top):
            return {1}
        if output in param.top:
            weight = node.loss_weights[list(param.top).index(output)]
            return {-1} if weight > 0 or node.layer.is_loss else set()
    return set()


def _require_known(output: str, names: Collection[str]) -> None:
    require(
        output in names,
        f'keep_best: the test has no output "{output}" that is one number'
        f"{suggestion(output, names)}; it has: {', '.join(names) or 'none'}",
    )
