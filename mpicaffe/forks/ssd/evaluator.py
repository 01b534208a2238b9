"""`eval_type: "detection"`: a test's score is the mean average precision."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from mpicaffe.errors import require, suggestion
from mpicaffe.forks.ssd.average_precision import AP_VERSIONS, average_precision
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.net import Net
from mpicaffe.solvers.evaluators import Evaluation, Evaluator, MeanOutputs, Outputs

_EVAL_TYPES = ("classification", "detection")
# For each label: its detections' scores, whether they are true, and its number of objects.
_Classes = dict[int, tuple[np.ndarray, np.ndarray, int]]


class _Part(NamedTuple):
    verdicts: Outputs  # the rows of each DetectionEvaluate
    others: Any  # what MeanOutputs keeps of the other outputs
    detections: list[Any]  # of each layer that saves them


class MeanAveragePrecision(Evaluator[_Part]):
    """It also gathers the detections that are to be saved, and averages any other outputs."""

    logs_batches = False

    def __init__(self, net: Net, solver: Any = None) -> None:
        super().__init__(net, solver)
        self._options = cast(Any, solver or SolverParameter())
        _check_choice(self._options, "ap_version", list(AP_VERSIONS))
        self._names = _outputs_of(net, "DetectionEvaluate")
        if self._options.HasField("eval_type"):
            kind = self._options.eval_type
            require(
                bool(self._names) == (kind == "detection"),
                f'eval_type is "{kind}", but {"an" if self._names else "no"} output of '
                f"{net.origin} is from a DetectionEvaluate",
            )
        self._unaveraged = {*self._names, *_outputs_of(net, "DetectionOutput")}
        self._means = MeanOutputs(net, solver)
        # A script's test net is whole on every rank, and may be run without an evaluator.
        self._files = [] if net.context.scripted else _result_files(net)
        for files in self._files:
            files.is_gathered = True

    @classmethod
    def applies_to(cls, net: Net, solver: Any) -> bool:
        if solver is not None:
            _check_choice(solver, "eval_type", _EVAL_TYPES)
        is_asked_for = solver is not None and solver.eval_type == "detection"
        return is_asked_for or bool(_outputs_of(net, "DetectionEvaluate") or _result_files(net))

    def measure(self, outputs: Outputs) -> _Part:
        return self.measure_short(outputs, Fraction(1))

    def measure_short(self, outputs: Outputs, share: Fraction) -> _Part:
        others = {name: values for name, values in outputs.items() if name not in self._unaveraged}
        verdicts = {name: outputs[name].reshape(-1, 5).astype(np.float32) for name in self._names}
        means = self._means.measure_short(others, share)
        return _Part(verdicts, means, [files.latest for files in self._files])

    def evaluate(self, parts: Sequence[_Part], loss: float) -> Evaluation:
        for index, files in enumerate(self._files):
            files.keep(part.detections[index] for part in parts)
        means = self._means.evaluate([part.others for part in parts], loss)
        scores, details, by_class = dict(means.scores), [*means.details], {}
        for name in self._names:
            classes = _by_class(np.concatenate([part.verdicts[name] for part in parts]))
            precisions = _precisions(classes, self._options.ap_version)
            scores[name] = np.array([_mean(precisions)])
            for label, precision in precisions.items():
                if not len(classes[label][0]):
                    details.append(f"Missing true_pos for label: {label}")
                if self._options.show_per_class_result:
                    details.append(f"class{label}: {precision:g}")
                    by_class[f"{name}/class{label}"] = np.array([precision])
            if self.solver is None:  # so nothing says which version is wanted
                for version in AP_VERSIONS:
                    mean = _mean(_precisions(classes, version))
                    details.append(f'With ap_version "{version}", {name} is {mean:g}')
        scores = {name: scores[name] for name in sorted(scores)} | by_class
        return replace(means, scores=scores, details=details, unlogged={*means.unlogged, *by_class})


def _check_choice(solver: Any, name: str, known: Sequence[str]) -> None:
    value = getattr(solver, name)
    advice = f"{suggestion(value, known)}; known: {', '.join(known)}"
    require(value in known, f'unknown {name} "{value}"{advice}')


def _result_files(net: Net) -> list[Any]:
    return [files for node in net.nodes if (files := getattr(node.layer, "result_files", None))]


def _outputs_of(net: Net, kind: str) -> list[str]:
    tops = [node.top[0] for node in net.nodes if node.layer.param.type == kind]
    return [name for name, blob in net.outputs.items() if blob in tops]


def _by_class(rows: np.ndarray) -> _Classes:
    counts = rows[rows[:, 0] == -1].astype(np.intp)
    judged = rows[(rows[:, 0] != -1) & (rows[:, 3] + rows[:, 4] > 0)]
    judged = judged[np.argsort(judged[:, 1], kind="stable")]
    objects, labels = np.bincount(counts[:, 1], counts[:, 2]), judged[:, 1].astype(np.intp)
    classes = {}
    for label in np.unique(counts[:, 1]).tolist():
        own = judged[slice(*np.searchsorted(labels, [label, label + 1]))]
        classes[label] = own[:, 2], own[:, 3] > 0, int(objects[label])
    return classes


def _precisions(classes: _Classes, version: str) -> dict[int, float]:
    return {label: average_precision(*found, version) for label, found in classes.items()}


def _mean(precisions: dict[int, float]) -> float:
    """As in the fork, a class without objects counts as 0."""
    return sum(precisions.values()) / max(1, len(precisions))
