"""The two generations of `layers { }`, rewritten as `layer { }`."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.errors import UserError, located, require, suggestion
from mpicaffe.formats.schema import LayerParameter, V0LayerParameter, V1LayerParameter
from mpicaffe.log import log

# V1 types that are not just their words, capitalised and joined.
_V1_TYPES = {
    **{name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "LRN", "MVN", "ReLU", "TanH")},
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
}
_V1_PARAM_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")

# V0 types that are not a V1 type in lower case.
_V0_TYPES = {
    "conv": "CONVOLUTION",
    "images": "IMAGE_DATA",
    "innerproduct": "INNER_PRODUCT",
    "pool": "POOLING",
}
_V0_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgrade_layers(layers: Sequence[V1LayerParameter]) -> list[LayerParameter]:
    upgraded = []
    for old in _without_padding(layers):
        with located(f'layer "{old.name or old.layer.name}"'):
            upgraded.append(_from_v1(_from_v0(old) if old.HasField("layer") else old))
    return upgraded


def _from_v1(old: V1LayerParameter) -> LayerParameter:
    new = LayerParameter()
    for field, value in old.ListFields():
        if field.name == "type":
            name = V1LayerParameter.LayerType.Name(value)
            new.type = _V1_TYPES.get(name) or "".join(map(str.capitalize, name.split("_")))
        elif field.name in _V1_PARAM_FIELDS:
            for index, item in enumerate(value):
                spec = new.param[index] if index < len(new.param) else new.param.add()
                setattr(spec, _V1_PARAM_FIELDS[field.name], item)
        else:
            _set(new, field.name, value)
    if new.type in ("Data", "ImageData", "WindowData"):
        options = getattr(new, _options_field(old))
        for field, value in options.ListFields():
            if field.name in _TRANSFORM_FIELDS:
                _set(new.transform_param, field.name, value)
                options.ClearField(field.name)
    return new


def _from_v0(connection: V1LayerParameter) -> V1LayerParameter:
    old, new = connection.layer, V1LayerParameter(bottom=connection.bottom, top=connection.top)
    known = {name.lower(): name for name in dict(V1LayerParameter.LayerType.items())} | _V0_TYPES
    if old.type not in known:
        raise UserError(f'unknown layer type "{old.type}"{suggestion(old.type, known)}')
    _set(new, "type", known[old.type])
    options = getattr(new, _options_field(new), None)
    for field, value in old.ListFields():
        name = _V0_FIELDS.get(field.name, field.name).removeprefix("det_")
        if name in ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param"):
            _set(new, name, value)
        elif name in _TRANSFORM_FIELDS:
            _set(new.transform_param, name, value)
        elif options is not None and name in options.DESCRIPTOR.fields_by_name:
            _set(options, name, value)
        elif name != "type":
            log.warning('Layer "%s": %s is ignored: %s has none', old.name, field.name, old.type)
    return new


def _without_padding(layers: Sequence[V1LayerParameter]) -> list[V1LayerParameter]:
    """V0 padded in a layer of its own, which is merged into the layers that read it."""
    kept = []
    padded: dict[str, tuple[str, V0LayerParameter]] = {}  # by top: its bottom, and the padding
    for layer in layers:
        if layer.layer.type == "padding":
            single = len(layer.bottom) == len(layer.top) == 1
            require(single, f'layer "{layer.layer.name}": padding takes one bottom and one top')
            padded[layer.top[0]] = layer.bottom[0], layer.layer
            continue
        if not padded.keys().isdisjoint(layer.bottom):
            require(
                layer.layer.type in ("conv", "pool") and len(layer.bottom) == 1,
                f'layer "{layer.layer.name}": only conv and pool can follow a padding layer',
            )
            layer.bottom[0], padding = padded[layer.bottom[0]]
            layer.layer.pad = padding.pad
        padded = {top: source for top, source in padded.items() if top not in layer.top}
        kept.append(layer)
    return kept


def _options_field(layer: V1LayerParameter) -> str:
    return f"{V1LayerParameter.LayerType.Name(layer.type).lower()}_param"


def _set(message: Any, name: str, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name[name]
    is_single = isinstance(value, int)  # V0's kernelsize is a list in Convolution
    message.MergeFrom(
        type(message)(**{name: [value] if field.is_repeated and is_single else value})
    )
