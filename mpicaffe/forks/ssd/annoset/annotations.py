"""The files that list an image's objects: VOC's XML, COCO's JSON, and plain text."""

import functools
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import UserError, located, require
from mpicaffe.formats.files import read_text

_XML_LIMIT, _JSON_LIMIT = 32 << 20, 1 << 30  # bytes
_EDGES = "xmin", "ymin", "xmax", "ymax"


class Object(NamedTuple):
    place: str  # for messages
    name: str | int  # a text file has the label itself
    box: list[float]  # xmin, ymin, xmax, ymax in pixels
    difficult: bool = False


class Annotation(NamedTuple):
    objects: list[Object]
    size: tuple[float, float] | None = None  # the rows and columns that its pixels refer to


def _number(value: Any, field: str) -> float:
    require(value is not None, f"has no {field}")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    require(abs(number) < 2**31, f"{field} must be a number, not {str(value)[:40]!r}")
    return number


def _size(height: Any, width: Any) -> tuple[float, float] | None:
    """Labelling tools write 0, or nothing, for a size that they could not find."""
    size = _number(height or 0, "the height"), _number(width or 0, "the width")
    return size if min(size) > 0 else None


def _flag(value: Any, field: str) -> bool:
    word = str(value or "").strip().lower()
    is_set = word in ("1", "true")
    is_clear = word in ("", "0", "false", "unspecified")
    require(is_set or is_clear, f"{field} must be 0 or 1, not {word[:40]!r}")
    return is_set


def read_xml(path: str, image: str) -> Annotation:
    # Labelling tools write folders' names in any encoding, and those are of no use here.
    content = read_text(path, _XML_LIMIT).encode(errors="replace")
    try:
        root = ElementTree.fromstring(content.strip(), ElementTree.XMLParser(encoding="utf-8"))
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: is not XML: {error}; --label_type names other formats") from None
    require(
        root.tag.rpartition("}")[2] == "annotation",
        f"{path}: is not in VOC's format: it has <{root.tag[:40]}> in place of <annotation>",
    )
    objects = []
    for number, element in enumerate(root.iterfind("{*}object"), 1):
        with located(place := f"{path}: object {number}"):
            name = (element.findtext("{*}name") or "").strip()
            require(name, "has no name")
            require(len(element.findall("{*}bndbox")) == 1, "needs exactly one bndbox")
            box = [_number(element.findtext(f"{{*}}bndbox/{{*}}{edge}"), edge) for edge in _EDGES]
            difficult = _flag(element.findtext("{*}difficult"), "difficult")
            objects.append(Object(place, name, box, difficult))
    with located(path):
        sides = (root.findtext(f"{{*}}size/{{*}}{side}") for side in ("height", "width"))
        return Annotation(objects, _size(*sides))


def read_json(path: str, image: str) -> Annotation:
    """One image's file, as the fork has them, or that image's part of a whole COCO file."""
    status = os.stat(path)
    try:
        content = _load_json(path, status.st_mtime_ns, status.st_size)
        if "images" in content:
            found = content["images"].get(os.path.basename(image), [])
            found = [
                each for each in found if f"/{image}".endswith(f"/{each['file_name']}")
            ] or found
            require(len(found) == 1, f"{path}: has {len(found)} entries for the image {image}")
            entry, items = found[0], content["annotations"].get(found[0]["id"], [])
        else:
            require({"image", "annotation"} & content.keys(), f'{path}: has no "annotation"')
            require("annotations" not in content, f'{path}: has "annotations", but no "images"')
            entry, items = content.get("image", {}), content.get("annotation", [])
        objects = [
            _coco_object(item, f"{path}: annotation {item.get('id', number)}")
            for number, item in enumerate(items, 1)
        ]
        with located(path):
            return Annotation(objects, _size(entry.get("height"), entry.get("width")))
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path}: is not in COCO's format ({error!r})") from None


@functools.lru_cache(4)
def _load_json(path: str, *version: int) -> Any:
    """A whole COCO file's "images" come by their files' names, its "annotations" by image."""
    try:
        content = json.loads(read_text(path, _JSON_LIMIT), object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not JSON: {error}") from None
    if "images" in content:
        images, annotations = defaultdict(list), defaultdict(list)
        for entry in content["images"]:
            images[os.path.basename(entry["file_name"])].append(entry)
        for item in content.get("annotations", []):
            annotations[item["image_id"]].append(item)
        return {"images": images, "annotations": annotations}
    return content


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    item.pop("segmentation", None)  # nearly all of a file's memory
    return item


def _coco_object(item: Any, place: str) -> Object:
    with located(place):
        require("category_id" in item, "has no category_id")
        sides = item.get("bbox")
        require(isinstance(sides, list) and len(sides) == 4, "needs a bbox of x, y, width, height")
        x, y, width, height = (_number(side, f"bbox[{i}]") for i, side in enumerate(sides))
        is_crowd = _flag(item.get("iscrowd"), "iscrowd")
    name = str(item["category_id"]).removesuffix(".0")
    return Object(place, name, [x, y, x + width, y + height], is_crowd)


def read_txt(path: str, image: str) -> Annotation:
    objects = []
    for number, line in numbered_lines(path):
        if line[0] == "#":
            continue
        with located(place := f"{path}:{number}"):
            words = line.split()
            require(
                len(words) == 5 and re.fullmatch(r"\d{1,9}(\.0*)?", words[0], re.ASCII),
                f"expected a label's number, xmin, ymin, xmax and ymax, not {line[:60]!r}",
            )
            box = [_number(word, edge) for word, edge in zip(words[1:], _EDGES, strict=True)]
        objects.append(Object(place, int(float(words[0])), box))
    return Annotation(objects)


# From the file's path, and its image's.
READERS: dict[str, Callable[[str, str], Annotation]] = {
    "xml": read_xml,
    "json": read_json,
    "txt": read_txt,
}
