"""SegmentationData's records: images with masks, whose classes are checked as they are read."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpicaffe.data import masks
from mpicaffe.data.folders import files_under, is_image
from mpicaffe.data.label_maps import LabelMapSource
from mpicaffe.data.lists import FileList
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, located, require
from mpicaffe.formats.schema import SegmentationDataParameter

_WHITE = 255
_ENOUGH = 64  # masks of nothing but black and white, to take it that all are


class Scorer(NamedTuple):
    """A layer that reads the labels."""

    name: str  # for messages
    classes: int
    ignore_label: int | None


class MaskSource(LabelMapSource):
    interpolation = "NEAREST_EXACT"  # NEAREST would shift a mask by half a pixel against its image
    scorers: Sequence[Scorer] = ()

    def __init__(self, options: SegmentationDataParameter) -> None:
        require(
            not (options.class_value and options.class_color),
            "give class_value or class_color, not both",
        )
        self._field = "class_color" if options.class_color else "class_value"
        listed = getattr(options, self._field)
        self._classes = {value: label for label, value in enumerate(listed)}
        require(len(self._classes) == len(listed), f"{self._field} has an entry twice")
        require(max(listed, default=0) <= 0xFFFFFF, f"{self._field} must be at most 0xFFFFFF")
        require(
            listed or not options.ignore_others, "ignore_others needs class_value or class_color"
        )
        self._colors: dict[int, tuple[int, str]] = {}  # by index: its colour, and a file with it
        super().__init__(options, "its mask's path")

    def list_files(self, second: str) -> tuple[FileList, FileList]:
        options = self._options
        if not (options.mask_folder or os.path.isdir(options.source)):
            return super().list_files(second)
        require(options.mask_folder, f"{options.source}: is a folder, and so needs a mask_folder")
        require(not options.root_folder, "root_folder is for a list, and mask_folder for a folder")
        return _pair_folders(options.source, options.mask_folder)

    def read_map(self, index: int, image_size: Shape) -> np.ndarray:
        path, mask = self.labels.path(index), self._read_mask(index)
        if (size := mask.values.shape) != image_size:
            hint = " (a photo is turned as its EXIF data say, and a mask is not)"
            raise UserError(
                f"{path}: has {format_shape(size)} pixels, but its image {self.images.path(index)} "
                f"has {format_shape(image_size)}{hint * (size[::-1] == image_size)}"
            )
        labels, present = mask.values, mask.present()
        with located(path):
            if self._classes:
                labels, present = self._translate(labels, present)
            elif mask.palette is not None:
                self._compare_palette(mask.palette, present, path)
            for label in present:
                self._require_known(label, "has")
        return labels[..., None]

    def padding_label(self, subject: str) -> int:
        """`subject` starts the message, if a layer would score that label."""
        label = self._options.ignore_label
        self._require_known(label, subject)
        for scorer in self.scorers:
            require(
                label == scorer.ignore_label,
                f"{subject} the label {label}, which {scorer.name} does not ignore",
            )
        return label

    def _require_known(self, label: int, subject: str) -> None:
        for scorer in self.scorers:
            if 0 <= label < scorer.classes or label == scorer.ignore_label:
                continue
            if label != self._options.ignore_label:
                advice = "make it the ignore_label, or list the classes' numbers in class_value"
            elif scorer.ignore_label is None:
                advice = f"give that layer ignore_label: {label}"
            else:
                advice = f"it ignores {scorer.ignore_label}, so give both layers one ignore_label"
            raise UserError(
                f"{subject} the label {label}, but {scorer.name} has only the classes "
                f"0 to {scorer.classes - 1}; {advice}"
            )

    def refuse_black_and_white(self) -> None:
        """White would be ignored, and the net would learn, with no error, that all is class 0."""
        if self._classes:
            return
        whites = []
        for index in self.spread():
            with located(self.images.place(index)):
                present = self._read_mask(index).present()
            if not {0, _WHITE}.issuperset(present):
                return
            whites += [index] * (_WHITE in present)
            if len(whites) == _ENOUGH:
                break
        if whites:
            raise UserError(
                f"the masks, such as {self.labels.path(whites[0])}, hold only 0 and {_WHITE}, but "
                f"classes are numbered 0, 1 and so on; for white to be class 1, give "
                f"class_value: [0, {_WHITE}]"
            )

    def spread(self) -> Iterator[int]:
        """All indices, of which the first come from all over the source."""
        step = -(-len(self) // _ENOUGH)
        for start in range(step):
            yield from range(start, len(self), step)

    def palette(self) -> list[int]:
        """The classes' colours, if the masks have any."""
        if self._classes:
            return list(self._options.class_color)
        palette = self._read_mask(0).palette
        return [] if palette is None else palette.tolist()

    def _read_mask(self, index: int) -> masks.Mask:
        path = self.labels.path(index)
        if self._options.class_color:
            return masks.read_colors(path)
        return masks.read_numbers(path, "; or list each class's colour in class_color")

    def _translate(self, values: np.ndarray, present: list[int]) -> tuple[np.ndarray, list[int]]:
        """The labels, and those that there are."""
        options = self._options
        for value in present:
            is_ignored = options.class_value and value == options.ignore_label
            shown = masks.format_color(value) if options.class_color else value
            require(
                value in self._classes or is_ignored or options.ignore_others,
                f"has {shown}, which is not in {self._field}; add it, or give ignore_others: true",
            )
        labels = [self._classes.get(value, options.ignore_label) for value in present]
        if values.dtype != np.uint8:
            return np.array(labels, np.float32)[np.searchsorted(present, values)], labels
        table = np.zeros(256, np.float32)
        table[present] = labels
        return table.take(values), labels

    def _compare_palette(self, palette: np.ndarray, present: list[int], path: str) -> None:
        """Many editors give each file a palette of just the colours that it has."""
        for index, color in zip(present, palette[present].tolist(), strict=True):
            other_color, other = self._colors.setdefault(index, (color, path))
            if color != other_color:
                raise UserError(
                    f"its palette has {masks.format_color(color)} for index {index}, and that of "
                    f"{other} has {masks.format_color(other_color)}; list the classes in "
                    "class_color if the colours tell them, or in class_value if the indices do"
                )


class _FolderList(FileList):
    def __init__(self, folder: str, names: Sequence[str]) -> None:
        super().__init__(folder, os.path.join(folder, ""))
        for name in names:
            self.append(name, 0)

    def place(self, index: int) -> str:
        return self.source


def _pair_folders(image_folder: str, mask_folder: str) -> tuple[FileList, FileList]:
    """By their paths in the folders, without the suffixes."""
    images, labels = _by_stem(image_folder), _by_stem(mask_folder)
    require(
        not os.path.samefile(image_folder, mask_folder),
        f"{mask_folder}: is the images' own folder; for that layout, give a list of pairs",
    )
    for folder, found, other_folder, others, partner in (
        (image_folder, images, mask_folder, labels, "mask"),
        (mask_folder, labels, image_folder, images, "image"),
    ):
        if alone := [name for stem, name in found.items() if stem not in others]:
            raise UserError(
                f"{os.path.join(folder, alone[0])}: has no {partner} of its name in {other_folder}"
                f"{f', nor have {len(alone) - 1} more' * (len(alone) > 1)}; to pair other names, "
                "or only some files, give a list of pairs as the source"
            )
    return (
        _FolderList(image_folder, list(images.values())),
        _FolderList(mask_folder, [labels[stem] for stem in images]),
    )


def _by_stem(folder: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for path in filter(is_image, files_under(folder)):
        name = path[len(folder) :].lstrip(os.sep)
        other = names.setdefault(os.path.splitext(name)[0], name)
        require(other == name, f"{folder}: has both {other} and {name}, so which is meant is open")
    require(names, f"{folder}: holds no images")
    return names
