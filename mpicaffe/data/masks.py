"""Mask files, which hold a number or a colour for each pixel.

Pillow reads them, because OpenCV knows nothing of a palette's indices.
"""

import io
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.data.images import read_image_file
from mpicaffe.errors import UserError, require

_FORMATS = ("PNG", "GIF", "TIFF", "BMP", "PPM", "JPEG")  # the last only to name it
_COLOR_MODES = ("RGB", "RGBA")
_NUMBER_MODES = ("1", "L", "LA", "P", "I", "I;16", "I;16B", "F")


class Mask(NamedTuple):
    values: np.ndarray  # rows x columns
    palette: np.ndarray | None = None  # if they are indices: the colour of each, as 0xRRGGBB

    def present(self) -> list[int]:
        """The values that it has, in rising order."""
        if self.values.dtype != np.uint8:
            return np.unique(self.values).tolist()
        from PIL import Image  # which counts bytes several times quicker than NumPy

        return np.flatnonzero(Image.fromarray(self.values).histogram()).tolist()


def read_numbers(path: str, advice: str = "") -> Mask:
    """Its grey values, or its indices into a palette. `advice` is for one with colours."""
    image = _open(path)
    values = np.asarray(image)
    if image.mode == "P":
        colors = np.zeros((256, 3), np.uint8)
        listed = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        colors[: len(listed)] = listed
        # Programs that shrink PNGs give grey files a palette, in an order of their own.
        return Mask(colors[:, 0][values]) if _is_grey(colors) else Mask(values, _packed(colors))
    if image.mode in _COLOR_MODES and not _is_grey(values):
        colors = np.unique(_packed(values))
        shown = ", ".join(map(format_color, colors[:4].tolist())) + ", ..." * (len(colors) > 4)
        raise UserError(
            f"{path}: is an RGB picture with {len(colors)} colour(s) ({shown}), but a mask holds "
            f"each pixel's class as a grey value, or as an index into a palette{advice}"
        )
    if values.ndim == 3:
        require(
            not image.mode.endswith("A") or np.ptp(values[..., 0]) or not np.ptp(values[..., -1]),
            f"{path}: has its mask in its transparency; save that as a grey PNG",
        )
        values = values[..., 0]
    if image.mode == "F":
        is_whole = (abs(values) < 2**24) & (values == np.trunc(values))
        require(is_whole.all(), f"{path}: has fractions or other numbers that are no classes")
    return Mask(values.astype(np.uint8 if values.itemsize == 1 else np.int32, copy=False))


def read_colors(path: str) -> Mask:
    """Its values are 0xRRGGBB."""
    return Mask(_packed(np.asarray(_open(path).convert("RGBA"))))


def format_color(color: int) -> str:
    return f"0x{color:06X}"


def _open(path: str) -> Any:
    from PIL import Image

    content = read_image_file(path)
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        require(
            image.format not in ("JPEG", "MPO"),
            f"{path}: is a JPEG, whose compression makes up classes along every edge; "
            "save the masks as PNG, from their originals",
        )
        image.load()
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: is too large: {error}") from None
    except (OSError, SyntaxError, ValueError):  # Pillow's readers raise all three
        reason = "it is damaged, or no PNG, GIF, TIFF, BMP or PGM" if content else "it is empty"
        raise UserError(f"{path}: is not a readable mask: {reason}") from None
    require(
        image.mode in _NUMBER_MODES + _COLOR_MODES,
        f"{path}: is a {image.mode} picture; save it as a PNG, grey or with a palette",
    )
    return image


def _is_grey(colors: np.ndarray) -> bool:
    red, green, blue = (colors[..., channel] for channel in range(3))
    return np.array_equal(red, green) and np.array_equal(red, blue)


def _packed(colors: np.ndarray) -> np.ndarray:
    red, green, blue = (colors[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue
