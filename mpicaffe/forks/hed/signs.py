"""Whether Crops without offsets are HED's, which line their bottoms up, or Caffe's, at 0."""

from collections.abc import Callable, Sequence

from mpicaffe.core.forks import Verdict
from mpicaffe.errors import UserError
from mpicaffe.forks.hed.crop import add_offsets
from mpicaffe.formats.schema import TRAIN, LayerParameter, NetParameter
from mpicaffe.formats.snapshot_files import Definitions

_TRAINED = "how the weights were trained"


def weigh(net: NetParameter, saved: Callable[[], Sequence[Definitions]]) -> Verdict | None:
    lined_up = _lined_up(net)
    moved = [crop for crop in lined_up if any(crop.crop_param.offset)]
    if moved and not all(crop.dialect for crop in moved):
        for definitions in reversed(saved()):  # the last file's weights are those that count
            if (is_forks := _was_lined_up(moved, definitions)) is not None:
                return Verdict(is_forks, _TRAINED)
    if _pads_for_crops(net):
        return Verdict(True, "the form of HED's nets")
    if not moved:
        return None
    row, column = moved[-1].crop_param.offset
    top = "".join(moved[-1].top[:1])
    return Verdict(None, f'"{top}" starts at (0, 0), where HED would start it at ({row}, {column})')


def _lined_up(net: NetParameter) -> list[LayerParameter]:
    """Copies of the Crops, with HED's offsets. There are none if HED could not run the net."""
    layers = NetParameter(layer=net.layer).layer
    try:
        for index, layer in enumerate(layers):
            if layer.type == "Crop":
                add_offsets(layer, layers[:index])
    except UserError:
        return []
    return [layer for layer in layers if layer.type == "Crop"]


def _was_lined_up(crops: Sequence[LayerParameter], saved: Definitions) -> bool | None:
    """Only the weights of this very net tell: any net may start from some of HED's layers."""
    offsets = {
        _key(layer): list(layer.crop_param.offset)
        for layer in saved.layers
        if layer.type == "Crop" and layer.phase == TRAIN
    }
    if not all(_key(crop) in offsets for crop in crops):
        return None
    if saved.is_ours:  # which has the offsets that were used
        if not any(any(offsets[_key(crop)]) for crop in crops):
            return False
        if all(offsets[_key(crop)] == crop.crop_param.offset for crop in crops):
            return True
    return any(layer.type == "ImageLabelmapData" for layer in saved.layers) or None


def _key(crop: LayerParameter) -> tuple[str, ...]:
    return crop.name, *crop.top  # HED gives all its Crops one name


def _pads_for_crops(net: NetParameter) -> bool:
    """Whether the first convolution pads beyond its own reach. That serves only to leave a
    margin to crop, and a crop at 0 would keep that margin.
    """
    windows = (layer.convolution_param for layer in net.layer if layer.type == "Convolution")
    first = next(windows, None)
    if first is None:
        return False
    reach = max([*first.kernel_size, first.kernel_h, first.kernel_w]) * max([*first.dilation, 1])
    return max([*first.pad, first.pad_h, first.pad_w]) > reach
