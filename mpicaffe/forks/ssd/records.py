"""AnnotatedDatum records: an image, and its objects or its label."""

from collections.abc import Collection, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from google.protobuf.message import DecodeError

from mpicaffe.data.databases import Database
from mpicaffe.data.datums import DatumSource, unpack_datum
from mpicaffe.data.source import Record
from mpicaffe.errors import UserError, require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Layer
from mpicaffe.log import log

# An image's objects are the rows of an array: label, instance, xmin, ymin, xmax, ymax, difficult.
LABEL, BOX, DIFFICULT, OBJECT_COLUMNS = 0, slice(2, 6), 6, 7
_MOST_WARNINGS = 10


def parse_record(value: bytes, name: str) -> Any:
    try:
        record = schema.AnnotatedDatum.FromString(value)
    except DecodeError:
        raise UserError(f"{name}: is not an AnnotatedDatum") from None
    require(
        record.HasField("datum"),
        f"{name}: is not an AnnotatedDatum; convert_annoset makes those, not convert_imageset",
    )
    return record


def objects_of(record: Any) -> np.ndarray:
    rows = [
        (group.group_label, each.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for each in group.annotation
        for box in [each.bbox]
    ]
    return np.array(rows, float).reshape(-1, OBJECT_COLUMNS)


def box_fault(xmin: float, ymin: float, xmax: float, ymax: float) -> str:
    """Why a box in fractions of its image cannot be trained on, or nothing."""
    if 0 <= xmin < xmax <= 1 and 0 <= ymin < ymax <= 1:
        return ""
    if not np.isfinite([xmin, ymin, xmax, ymax]).all():
        return "is not finite"
    if xmax < xmin or ymax < ymin:
        return "ends before it begins"
    if xmax == xmin or ymax == ymin:
        return "has no area"
    return "lies outside the image" if max(xmin, ymin) >= 1 or min(xmax, ymax) <= 0 else ""


class AnnotatedSource(DatumSource):
    """A record's label is its objects if `has_boxes`, and otherwise the Datum's number."""

    def __init__(self, database: Database, color: bool | None = None) -> None:
        super().__init__(database, color)
        key, value = database.item(0)
        self.has_boxes: bool = parse_record(value, database.describe(key)).HasField("type")
        self.label_map: tuple[str, Collection[int]] | None = None  # its file, and its labels
        # By the name of a layer that reads the objects: its num_classes and background label.
        self.limits: dict[str, tuple[int | None, int]] = {}
        self.highest_labels: dict[str, int] = {}  # for those whose classes are the labels from 1 on
        self._warnings: set[str] = set()

    def read(self, index: int) -> Record:
        key, value = self.database.item(index)
        name = self.database.describe(key)
        record = parse_record(value, name)
        pixels = unpack_datum(record.datum, name, color=self._color).pixels
        return Record(pixels, self.label_of(record, name))

    def read_stack(self, indices: list[int]) -> None:
        return None

    def datum(self, key: bytes, value: bytes) -> schema.Datum:
        return parse_record(value, self.database.describe(key)).datum

    def sample_labels(self) -> Iterator[float | None]:
        return iter([0]) if self.has_boxes else super().sample_labels()

    def label_of(self, record: Any, name: str) -> Any:
        """Like the fork, it leaves out the boxes that cover nothing of the image."""
        if not self.has_boxes:
            require(not record.HasField("type"), f"{name}: has boxes, but the first record has not")
            return record.datum.label
        require(
            record.HasField("type") or record.annotation_group or record.datum.label <= 0,
            f"{name}: has a label for the whole image, but boxes are expected",
        )
        objects, sound = objects_of(record), []
        for label, _, *box, _ in objects.tolist():
            self._check_label(int(label), name)
            if fault := box_fault(*box):
                problem = f"{name}: the box {' '.join(f'{edge:g}' for edge in box)} {fault}"
                require(np.isfinite(box).all(), problem)
                self._warn(f"{problem}, and is left out")
            sound.append(not fault)
        return objects if all(sound) else objects[sound]

    def _check_label(self, label: int, name: str) -> None:
        problem = f"{name}: has a box with the label {label}"
        require(label >= 0, f"{problem}, which is negative")
        for layer, (classes, background) in self.limits.items():
            if label == background:
                raise UserError(f'{problem}, which is the background_label_id of "{layer}"')
            if classes is not None and label >= classes:
                raise UserError(
                    f'{problem}, but num_classes of "{layer}" is {classes}, '
                    "and counts the background too"
                )
        for layer, highest in self.highest_labels.items():
            require(
                1 <= label <= highest, f'{problem}, but "{layer}" has the labels 1 to {highest}'
            )
        if self.label_map and label not in self.label_map[1]:
            self._warn(f"{problem}, which {self.label_map[0]} does not name")

    def _warn(self, problem: str) -> None:
        if len(self._warnings) < _MOST_WARNINGS and problem not in self._warnings:
            self._warnings.add(problem)
            is_last = len(self._warnings) == _MOST_WARNINGS
            log.warning("%s%s", problem, "; mpicaffe inspect counts any further ones" * is_last)


# For each net, the sources of boxes by their layers' names.
SOURCES: WeakKeyDictionary[Any, dict[str, AnnotatedSource]] = WeakKeyDictionary()


def source_of(layer: Layer, bottom: int) -> AnnotatedSource | None:
    _, maker = layer.bottom_makers[bottom]
    return SOURCES.get(layer.batch_cursor, {}).get(maker)


def limit_labels(layer: Layer, bottom: int, classes: int | None, background: int) -> None:
    """Has that bottom's source refuse other labels, since only it can name their record."""
    if source := source_of(layer, bottom):
        source.limits[layer.param.name] = classes, background
