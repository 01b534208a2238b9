"""Images and their annotations to AnnotatedDatum records, as SSD's convert_annoset makes them."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpicaffe.data.class_names import write_class_names
from mpicaffe.data.images import MAX_PIXELS, decode_image, opencv, read_image_file, resize_image
from mpicaffe.data.lists import FileList, ImageList
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require, suggestion
from mpicaffe.forks.ssd.annoset.annotations import READERS, Annotation, Object
from mpicaffe.forks.ssd.label_map import read_label_map
from mpicaffe.forks.ssd.records import box_fault
from mpicaffe.formats import schema
from mpicaffe.log import log
from mpicaffe.tools.database_writer import Writer
from mpicaffe.tools.imageset import Conversion, check_labels, to_datum, write_records


@dataclass(frozen=True)
class AnnosetConversion(Conversion):
    min_dim: int = 0  # a shorter side grows to this
    max_dim: int = 0  # and then a longer side shrinks to this
    label_type: str = "xml"
    label_map_file: str = ""
    check_label: bool = False


def write_classified(images: ImageList, conversion: AnnosetConversion, writer: Writer) -> None:
    check_labels(images, conversion)

    def convert(index: int) -> tuple[bytes, Shape]:
        label = int(images.labels[index]) if images.has_labels else None
        return _serialise(_read_image(images.path(index), label, None, conversion)[0])

    write_records(
        images, conversion, writer, lambda some: list(map(convert, some)), warns_of_sizes=False
    )


def write_annotated(
    images: FileList, annotations: FileList, conversion: AnnosetConversion, writer: Writer
) -> None:
    classes = _Classes(conversion)
    _report_missing(annotations)

    def convert(index: int) -> tuple[bytes, Shape]:
        image, path, annotation = images.path(index), annotations.path(index), Annotation([])
        if os.path.lexists(path):
            require(os.path.isfile(path), f"{path}: is not a file")
            annotation = READERS[conversion.label_type](path, image)
        record, size = _read_image(image, -1, annotation.size, conversion)
        if annotation.size not in (None, size):
            stated = format_shape(map(round, annotation.size or ()))
            log.warning(
                "%s: its boxes are for %s, but %s is %s", path, stated, image, format_shape(size)
            )
        record.type = record.BBOX
        _add_objects(record, annotation.objects, annotation.size or size, classes)
        return _serialise(record)

    write_records(
        images, conversion, writer, lambda some: list(map(convert, some)), warns_of_sizes=False
    )
    if classes.names:
        write_class_names(writer.folder, classes.names)


def _serialise(record: Any) -> tuple[bytes, Shape]:
    datum = record.datum
    return record.SerializeToString(), (datum.channels, datum.height, datum.width)


class _Classes:
    def __init__(self, conversion: AnnosetConversion) -> None:
        self._path = path = conversion.label_map_file
        items = read_label_map(path) if path else []
        self._labels: dict[str, int] = {item.name: item.label for item in items}
        require(
            not conversion.check_label or len(self._labels) == len(items),
            f"{path}: has a name twice",
        )
        self._shown = {item.label: (item.display_name or item.name).strip() for item in items}
        names = [self._shown.get(label, "") for label in range(len(self._shown))]
        # In the order of the labels, unless those have gaps.
        self.names = names if all(name and name.isprintable() for name in names) else []

    def label(self, each: Object) -> int:
        if isinstance(each.name, int):
            if self._path and each.name not in self._shown:
                log.warning("%s: %s has no label %d", each.place, self._path, each.name)
            return each.name
        if each.name not in self._labels:
            advice = suggestion(each.name, self._labels)
            raise UserError(f"{each.place}: {self._path} has no class {each.name[:60]!r}{advice}")
        return self._labels[each.name]


def _report_missing(annotations: FileList) -> None:
    """The forks' lists name absent files for images that show nothing, and for unlabelled tests."""
    missing = [i for i in range(len(annotations)) if not os.path.lexists(annotations.path(i))]
    if missing:
        log.warning(
            "%d of the %d annotation files do not exist, so their images get no boxes: %s: %s",
            *(len(missing), len(annotations)),
            *(annotations.place(missing[0]), annotations.path(missing[0])),
        )


def _add_objects(
    record: Any, objects: list[Object], size: tuple[float, float], classes: _Classes
) -> None:
    edges = np.array([each.box for each in objects], np.float32).reshape(-1, 4)
    if len(edges) and 0 <= edges.min() <= edges.max() <= 1 and (edges % 1).any():
        raise UserError(
            f"{objects[0].place}: the box is in fractions of the image, as for Darknet, "
            "but pixels are expected"
        )
    fractions = (edges / np.array(size[::-1] * 2, np.float32)).tolist()
    groups: dict[int, Any] = {}
    for each, (xmin, ymin, xmax, ymax) in zip(objects, fractions, strict=True):
        label = classes.label(each)
        if fault := box_fault(xmin, ymin, xmax, ymax):
            log.warning("%s: the box %s, so training will leave it out", each.place, fault)
        if label not in groups:
            groups[label] = record.annotation_group.add(group_label=label).annotation
        box = {"xmin": xmin, "ymin": ymin, "xmax": xmax, "ymax": ymax, "difficult": each.difficult}
        groups[label].add(instance_id=len(groups[label]), bbox=box)


def _read_image(
    path: str, label: int | None, stated: tuple[float, float] | None, conversion: AnnosetConversion
) -> tuple[Any, tuple[int, int]]:
    """A record without objects, and the image's size before any resize."""
    content = read_image_file(path)
    image = decode_image(content, path, color=conversion.color)
    is_turned = False
    if b"Exif\0" in content[: 1 << 17]:
        # A layer turns a photo only under force_color, so stored pixels must not depend on that.
        cv2 = opencv()
        flags = cv2.IMREAD_COLOR if conversion.color else cv2.IMREAD_GRAYSCALE
        plain = cv2.imdecode(
            np.frombuffer(content, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
        )
        is_turned = plain is not None and not np.array_equal(np.atleast_3d(plain), image)
        if is_turned and stated == plain.shape[:2] != image.shape[:2]:  # it was labelled unturned
            image = np.atleast_3d(plain)
    resized = _resize(image, path, conversion)
    height, width, channels = resized.shape
    is_changed = is_turned or resized is not image
    as_stored = replace(conversion, size=(height, width) if is_changed else None)
    datum = to_datum(path, content, resized, label, as_stored)
    datum.channels, datum.height, datum.width = channels, height, width
    return schema.AnnotatedDatum(datum=datum), image.shape[:2]


def _resize(image: np.ndarray, path: str, conversion: AnnosetConversion) -> np.ndarray:
    if conversion.size:
        return resize_image(image, *conversion.size)
    short, long = sorted(np.array(image.shape[:2], np.float32))  # the fork's precision
    factor = max(1, conversion.min_dim / short)
    if 0 < conversion.max_dim < int(factor * long):
        factor = conversion.max_dim / long
    if factor == 1:
        return image
    require(
        short * factor > 0.5 and short * long * factor**2 <= MAX_PIXELS,
        f"{path}: --min_dim and --max_dim would give it no pixels, or more than {MAX_PIXELS}",
    )
    return np.atleast_3d(opencv().resize(image, None, fx=float(factor), fy=float(factor)))
