"""Rewriting the options of a layer that is plainly a fork's, so that it computes as it does there.

What a fork ignores is ignored here too: its recipes and weights were made that way.
"""

from collections.abc import Iterable
from typing import Any

from mpicaffe.errors import require
from mpicaffe.formats.schema import TEST, BatchNormParameter, FillerParameter, LayerParameter
from mpicaffe.layers.batch_norm import STATISTICS
from mpicaffe.log import log

_NVCAFFE_FIELDS = ("scale_bias", "scale_filler")
_INTEL_FIELDS = ("filler", "use_weight_bias", "bias_term")  # both forks have bias_filler
_NVCAFFE_LEAST_EPS = BatchNormParameter().eps
# BVLC Caffe divides these by the batch size, whatever loss_param says. Intel Caffe does not.
_BATCH_LOSSES = ("ContrastiveLoss", "EuclideanLoss", "HingeLoss", "MultinomialLogisticLoss")


def follow_fork(layer: LayerParameter, later: Iterable[LayerParameter]) -> None:
    """`later` are the layers after it, splits included. One of them may be rewritten too."""
    if layer.type == "BatchNorm":
        _settle_engine(layer, layer.batch_norm_param)
        _batch_norm(layer, later)
    elif layer.type == "LRN":
        options = layer.lrn_param
        _settle_engine(layer, options)
        if layer.engine.startswith("MKLDNN") and options.k != 1:
            _drop(layer, options, "k", "Intel Caffe's MKLDNN engine uses 1")
    elif layer.type == "Pooling":
        _settle_engine(layer, layer.pooling_param)
        if layer.engine.startswith("MKL") and layer.pooling_param.kernel_size == 1:
            # Intel Caffe drops a last window that lies outside the image.
            layer.pooling_param.round_mode = layer.pooling_param.FLOOR
    elif layer.type in _BATCH_LOSSES and layer.engine.startswith("MKL"):
        require(
            layer.loss_param.normalization != layer.loss_param.NONE,
            "Intel Caffe's normalization: NONE is not supported for this loss; "
            "multiply its loss_weight by the global batch size instead",
        )


def _settle_engine(layer: LayerParameter, options: Any) -> None:
    if options.engine != options.DEFAULT:
        layer.engine = options.Engine.Name(options.engine)


def _batch_norm(layer: LayerParameter, later: Iterable[LayerParameter]) -> None:
    options = layer.batch_norm_param
    nvcaffe, intel = (
        list(filter(options.HasField, fields)) for fields in (_NVCAFFE_FIELDS, _INTEL_FIELDS)
    )
    require(
        not (nvcaffe and intel),
        f"mixes NVCaffe's {', '.join(nvcaffe)} with Intel Caffe's {', '.join(intel)}",
    )
    if intel or (layer.engine.startswith("MKL") and not nvcaffe):
        _intel_batch_norm(layer, later)
    elif nvcaffe or options.HasField("bias_filler"):
        _nvcaffe_batch_norm(layer)


def _nvcaffe_batch_norm(layer: LayerParameter) -> None:
    options = layer.batch_norm_param
    options.scale_bias |= options.HasField("scale_filler") or options.HasField("bias_filler")
    if options.use_global_stats != (layer.phase == TEST):
        _drop(layer, options, "use_global_stats", "NVCaffe's BatchNorm follows the phase")
    if options.eps < _NVCAFFE_LEAST_EPS:
        _drop(layer, options, "eps", "NVCaffe's BatchNorm uses at least 1e-5")
    wanted = [0] * STATISTICS + [1, 1]
    for spec, multiplier in zip(layer.param, wanted, strict=False):
        if (spec.lr_mult, spec.decay_mult * multiplier) != (multiplier, multiplier):
            log.warning(
                "BatchNorm's lr_mult and decay_mult are ignored with scale_bias, as in "
                "NVCaffe; a Scale layer takes them"
            )
        spec.lr_mult = spec.decay_mult = multiplier


def _intel_batch_norm(layer: LayerParameter, later: Iterable[LayerParameter]) -> None:
    """Afterwards, `use_weight_bias` is given only if the layer itself holds the gain."""
    options = layer.batch_norm_param
    if layer.engine in ("CAFFE", "CUDNN") or not options.use_weight_bias:
        for field in ("filler", "bias_filler", "bias_term"):
            _drop(layer, options, field, "only MKL engines with use_weight_bias have a gain")
        options.ClearField("use_weight_bias")
        return
    reader = next((other for other in later if set(layer.top).intersection(other.bottom)), None)
    if reader is not None and reader.type == "Scale" and len(reader.bottom) == 1:
        _hand_over(layer, reader)
    else:
        options.use_weight_bias = True


def _hand_over(norm: LayerParameter, scale: LayerParameter) -> None:
    """Intel Caffe merges the two, and fills the gain and the shift as the BatchNorm says."""
    source: Any = norm.batch_norm_param
    target: Any = scale.scale_param
    for field, default in (("filler", 1), ("bias_filler", 0)):
        given = source.HasField(field)
        filler = getattr(source, field) if given else FillerParameter(value=default)
        if _settings(filler) != _settings(getattr(target, field)):
            _drop(scale, target, field, f'Intel Caffe takes that of "{norm.name}"')
        if given:
            getattr(target, field).CopyFrom(filler)
    if len(norm.param) > STATISTICS:
        del scale.param[:]
        scale.param.extend(norm.param[STATISTICS:][: 1 + target.bias_term])
        del norm.param[STATISTICS:]
    if source.bias_term != target.bias_term:
        _drop(norm, source, "bias_term", f'Intel Caffe takes that of "{scale.name}"')
    for field in (*_INTEL_FIELDS, "bias_filler"):
        source.ClearField(field)


def _settings(filler: FillerParameter) -> list[Any]:
    return [getattr(filler, field.name) for field in filler.DESCRIPTOR.fields]


def _drop(layer: LayerParameter, options: Any, field: str, reason: str) -> None:
    if options.HasField(field):
        log.warning('Layer "%s": %s is ignored: %s', layer.name, field, reason)
        options.ClearField(field)
