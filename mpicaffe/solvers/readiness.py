"""Mistakes with which a net trains to the end, and learns nothing of use."""

from collections.abc import Sequence

from mpicaffe.data.class_names import stored_class_names
from mpicaffe.data.label_order import is_sorted_by_label
from mpicaffe.errors import UserError
from mpicaffe.layers.base import Layer
from mpicaffe.layers.batch_norm import BatchNorm
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.log import log
from mpicaffe.net.build import data_flow
from mpicaffe.net.node import Node
from mpicaffe.net.places import LayerError, in_layer


def check_losses(nodes: Sequence[Node]) -> None:
    learners = [node.layer for node in nodes if any(node.layer.param_propagate_down)]
    if not learners:
        return
    if not any(any(node.loss_weights) for node in nodes):
        cause = "the training net has no loss, so it learns nothing"
        advice = "a top counts as a loss if its layer is a built-in loss, or has a loss_weight"
        if not any(layer.needs_backward for layer in learners):
            raise UserError(f"{cause}: {advice}")
        log.warning("Unless force_backward brings it a gradient, %s: %s", cause, advice)
    reached = {blob.values for layer in learners if layer.needs_backward for blob in layer.blobs}
    idle = [layer.param.name for layer in learners if layer.blobs[-1].values not in reached]
    if idle:
        log.warning("No loss sends a gradient, so these learn nothing: %s", ", ".join(idle))


def check_statistics(nodes: Sequence[Node], *, resumed: bool) -> None:
    """A `resumed` run has learned to live without them, and may go on."""
    fault = "has use_global_stats: true, but no statistics"
    advice = "load weights that hold them, or leave use_global_stats out"
    _require_statistics([node.layer for node in nodes], fault, advice, resumed)


def check_test_net(training: Sequence[Node], test: Sequence[Node], *, resumed: bool) -> None:
    """It gets what the training net learns by the layers' names."""
    lent = {blob.values for node in training for blob in node.layer.blobs}
    own = [node.layer for node in test if any(blob.values not in lent for blob in node.layer.blobs)]
    fault = "has no namesake in the training net, and no statistics"
    _require_statistics(own, fault, "give both layers one name", resumed)
    if idle := [layer.param.name for layer in own if any(layer.param_propagate_down)]:
        log.warning("Not in the training net, and so tested untrained: %s", ", ".join(idle))
    learned = _deviations(training)
    for top, values in _deviations(test).items():
        if learned.get(top, values) != values:
            log.warning('"%s" has another std_value in a test than in training', top)


def _deviations(nodes: Sequence[Node]) -> dict[str, list[float]]:
    """By the data layers' first tops."""
    layers = (node.layer.param for node in nodes if isinstance(node.layer, DataLayer))
    return {param.top[0]: list(param.transform_param.std_value) for param in layers}


def _require_statistics(layers: Sequence[Layer], fault: str, advice: str, resumed: bool) -> None:
    norms = [layer for layer in layers if isinstance(layer, BatchNorm)]
    measured = {layer.blobs[2].values for layer in norms if layer.statistic_count}
    empty = [
        layer
        for layer in norms
        if layer.blobs[2].values not in measured
        and not layer.parameter(2).any()
        and layer.param.batch_norm_param.eps < 1  # otherwise it blows nothing up
    ]
    if not empty:
        return
    others = f" (and {len(empty) - 1} more)" * (len(empty) > 1)
    cause = f"{fault}{others}, so it would divide by the root of eps; {advice}"
    if not resumed:
        raise LayerError(empty[0].param, cause)
    log.warning("%s", LayerError(empty[0].param, cause))


def check_classes(training: Sequence[Node], test: Sequence[Node]) -> None:
    """Databases that were made from folders number the classes by the folders that they saw."""
    learned, tested = _label_sources(training), _label_sources(test)
    for blob in sorted(learned.keys() & tested.keys()):
        ours, theirs = tested[blob].source_name, learned[blob].source_name
        labels = {name: label for label, name in enumerate(stored_class_names(theirs))}
        for label, name in enumerate(stored_class_names(ours)):
            if labels.get(name, label) != label:
                raise LayerError(
                    tested[blob].param,
                    f'the class "{name}" has the label {label} in {ours}, but {labels[name]} in '
                    f"{theirs}; make {ours} again, with convert_imageset --classes={theirs}",
                )


def _label_sources(nodes: Sequence[Node]) -> dict[str, DataLayer]:
    tops = data_flow.trace(nodes).scored
    return {top.layer.param.top[1]: top.layer for top in tops if top.position == 1}


def warn_of_sorted_data(nodes: Sequence[Node]) -> None:
    for layer, position, _ in data_flow.trace(nodes).scored:
        with in_layer(layer.param):
            is_mixed = layer.shuffles or len(layer.source) <= layer.batch_size
            if not is_mixed and is_sorted_by_label(layer.sample_labels(position)):
                log.warning(
                    'Layer "%s": %s is sorted by label, so each batch holds few classes and '
                    "training will suffer: set shuffle: true",
                    *(layer.param.name, layer.source_name),
                )
