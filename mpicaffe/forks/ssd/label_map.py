"""A label_map_file, which names the classes."""

from typing import Any

from mpicaffe.errors import require
from mpicaffe.formats import prototxt, schema


def read_label_map(path: str) -> list[Any]:
    """Its LabelMapItems. Several names may share a label."""
    items = list(prototxt.parse(path, schema.LabelMap()).item)
    require(items, f"{path}: has no item, so it names no class")
    labels: dict[str, int] = {}
    for number, item in enumerate(items, 1):
        require(item.name, f"{path}: item {number} has no name")
        require(item.HasField("label"), f"{path}: the item {item.name!r} has no label")
        first = labels.setdefault(item.name, item.label)
        require(
            first == item.label,
            f"{path}: gives {item.name!r} both the label {first} and {item.label}",
        )
    return items
