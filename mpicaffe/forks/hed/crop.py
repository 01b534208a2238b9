"""HED's Crop has no options: it lines its bottoms up by the layers that made them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.formats.schema import LayerParameter
from mpicaffe.layers.window_options import per_axis

# Pixel i of one blob lies at scale * i + shift in another. Each has a fraction for either axis.
Map = tuple[np.ndarray, np.ndarray]

_ONES = np.array([Fraction(1)] * 2)
_KEEP_PLACES = frozenset(
    """AbsVal BN BNLL BatchNorm Bias Clip Concat Dropout ELU Eltwise Exp HardSwish LRN Log MVN PReLU
    Power ReLU Scale Sigmoid Softmax Split Swish TanH Threshold""".split()  # noqa: SIM905
)
_ADVICE = "give every Crop its offset in crop_param, or --dialect bvlc for an offset of 0"


def add_offsets(layer: LayerParameter, earlier: Sequence[LayerParameter]) -> None:
    require(len(layer.bottom) == 2, f"takes 2 bottoms, not {len(layer.bottom)}")
    cropped, reference = (list(_ancestors(name, earlier)) for name in layer.bottom)
    maps = dict(reference)
    common = next((name for name, _ in cropped if name in maps), None)
    if common is None:
        ends = " and ".join(f'"{path[-1][0]}"' for path in (cropped, reference))
        raise UserError(f"HED's Crop can follow its bottoms only back to {ends}; {_ADVICE}")
    (scale, shift), (wanted_scale, wanted_shift) = dict(cropped)[common], maps[common]
    require(
        (scale == wanted_scale).all(),
        f"HED's Crop cannot line up bottoms of different strides; {_ADVICE}",
    )
    offsets = (wanted_shift - shift) / scale
    require(
        all(offset >= 0 and offset.denominator == 1 for offset in offsets),
        f"HED's Crop would start at ({', '.join(map(str, offsets))}), which is no pixel of "
        f'"{layer.bottom[0]}"; change the padding, {_ADVICE}',
    )
    layer.crop_param.offset.extend(map(int, offsets))


def _ancestors(name: str, layers: Sequence[LayerParameter]) -> Iterator[tuple[str, Map]]:
    """The blob and those it is made from, by first bottoms, each with the map from it to them."""
    scale, shift = _ONES, 0 * _ONES
    while True:
        yield name, (scale, shift)
        makers = [layer for layer in layers if name in layer.top and name not in layer.bottom]
        steps = [_to_bottom(maker) if maker.bottom else None for maker in makers]
        # Several layers make one blob if each phase has its own.
        if len(makers) != 1 or steps[0] is None:
            return
        scale, shift = steps[0][0] * scale, steps[0][0] * shift + steps[0][1]
        name, layers = makers[0].bottom[0], layers[: layers.index(makers[0])]


def _to_bottom(layer: LayerParameter) -> Map | None:
    if layer.type in _KEEP_PLACES:
        return _ONES, 0 * _ONES
    if layer.type == "Crop":
        return _ONES, _ONES * (list(layer.crop_param.offset[-2:]) or 0)
    if layer.type not in ("Convolution", "Deconvolution", "Pooling"):
        return None
    is_pooling = layer.type == "Pooling"
    options = layer.pooling_param if is_pooling else layer.convolution_param
    dilation = 1 if is_pooling else per_axis(options, "dilation", 2, 1, least=1)
    stride = _ONES * per_axis(options, "stride", 2, 1, least=1)
    reach = (_ONES * per_axis(options, "kernel_size", 2, None, least=1) - 1) * dilation
    centre = reach / 2 - per_axis(options, "pad", 2, 0, least=0)
    return (1 / stride, -centre / stride) if layer.type == "Deconvolution" else (stride, centre)
