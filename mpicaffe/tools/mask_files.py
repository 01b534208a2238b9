"""What `predict` writes for a net that labels pixels: masks, and overlays to look at."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, PngImagePlugin

from mpicaffe.data.images import opencv, read_image
from mpicaffe.errors import require
from mpicaffe.tools.drawing import Captions, Folder, colour_of, enlarge, pen_scale, zoom_for
from mpicaffe.tools.output import check_free, new_file

# In each PNG. True masks have the same names as predicted ones, and must never be replaced.
_MARK = "Software", "mpicaffe predict"
_OPACITY = 0.5
_LINE = 20  # pixels of a legend's row


class MaskFiles:
    def __init__(
        self,
        paths: Sequence[str],
        masks: str | None,
        overlays: str | None,
        names: Mapping[int, str],
        *,
        overwrite: bool,
    ) -> None:
        """`masks` and `overlays` are folders. It refuses at once what it could not write later."""
        self._masks = Folder(masks, paths, "--masks", _as_png) if masks else None
        self._overlays = Folder(overlays, paths, "--draw", _as_png) if overlays else None
        self._captions, self._overwrite = Captions(names), overwrite
        folders = filter(None, (self._masks, self._overlays))
        targets = [target for folder in folders for target in folder.waiting]
        require(
            len(set(map(os.path.realpath, targets))) == len(targets),
            "--masks and --draw would write the same files; give them two folders",
        )
        for target in filter(os.path.lexists, targets):
            require(
                _is_predicted(target),
                f"{target}: exists, and predict did not write it; give another folder",
            )
            check_free(target, overwrite=overwrite)

    def write(self, path: str, labels: np.ndarray, palette: np.ndarray) -> None:
        if self._masks and (target := self._masks.take(path)):
            # A palette holds 256 colours.
            mask = Image.fromarray(labels.astype(np.uint8 if len(palette) == 256 else np.uint16))
            if len(palette) == 256:
                mask.putpalette(palette.tobytes())
            self._save(mask, target)
        if self._overlays and (target := self._overlays.take(path)):
            picture = self._overlay(read_image(path, color=False), labels, palette)
            self._save(Image.fromarray(picture), target)

    def _overlay(self, image: np.ndarray, labels: np.ndarray, palette: np.ndarray) -> np.ndarray:
        """R, G, B. The image is grey, so that its own colours cannot pass for a class's."""
        colours, zoom = palette[labels], zoom_for(image)
        rgb = opencv().cvtColor(image, opencv().COLOR_GRAY2RGB)
        picture = enlarge(opencv().addWeighted(rgb, 1 - _OPACITY, colours, _OPACITY, 0), zoom)
        present = np.flatnonzero(np.bincount(labels.ravel())).tolist()
        entries = [(self._captions[label], palette[label].tolist()) for label in present]
        return np.vstack([picture, _legend(entries, picture.shape[1], pen_scale(picture))])

    def _save(self, image: Image.Image, target: str) -> None:
        notes = PngImagePlugin.PngInfo()
        notes.add_text(*_MARK)
        with new_file(target, overwrite=self._overwrite) as partial:
            image.save(partial, "PNG", pnginfo=notes, compress_level=3)


def make_palette(classes: int, known: Sequence[int]) -> np.ndarray:
    """R, G, B for at least 256 labels. `known` has those of the first, as 0xRRGGBB."""
    palette = np.array([colour_of(label)[::-1] for label in range(max(classes, 256))], np.uint8)
    palette[0] = 0
    colours = list(known[:classes])
    if len(set(colours)) == classes:  # a mask's own palette may lack the classes that it lacks
        palette[:classes] = [list(colour.to_bytes(3)) for colour in colours]
    return palette


def _as_png(name: str) -> str:
    return f"{os.path.splitext(name)[0]}.png"


def _is_predicted(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get(_MARK[0]) == _MARK[1]
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _legend(entries: Sequence[tuple[str, list[int]]], width: int, scale: float) -> np.ndarray:
    """Rows of a square of each colour, and its caption."""
    cv2, line = opencv(), round(_LINE * scale)
    font, stroke, margin = (cv2.FONT_HERSHEY_SIMPLEX, 0.5 * scale), round(scale), line // 5
    rows, x = [], width
    for caption, colour in entries:
        length = line + cv2.getTextSize(caption, *font, stroke)[0][0]
        if x + length > width:
            rows.append(np.full((line, width, 3), 255, np.uint8))
            x = 0
        far = line - margin
        cv2.rectangle(rows[-1], (x + margin, margin), (x + far, far), colour, cv2.FILLED)
        cv2.putText(rows[-1], caption, (x + line, far), *font, (0, 0, 0), stroke, cv2.LINE_AA)
        x += length + 2 * margin
    return np.vstack(rows)
