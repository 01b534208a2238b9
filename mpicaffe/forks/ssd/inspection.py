"""What `inspect` says of a database of AnnotatedDatums."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mpicaffe.data.record_kinds import RecordKind
from mpicaffe.forks.ssd.records import box_fault, objects_of, parse_record
from mpicaffe.formats import schema
from mpicaffe.tools.describe import describe_labels, table
from mpicaffe.tools.output import printable

_MOST_CLASSES = 100


class _Boxes(NamedTuple):
    record: str
    rows: list[list[float]]


def _parse(value: bytes, name: str) -> tuple[schema.Datum, _Boxes | int]:
    record = parse_record(value, name)
    if record.HasField("type") or record.annotation_group:
        return record.datum, _Boxes(name, objects_of(record).tolist())
    return record.datum, record.datum.label


def _describe(labels: Sequence[Any], names: dict[int, str]) -> Iterator[str]:
    images = [label for label in labels if isinstance(label, _Boxes)]
    numbers = [label for label in labels if not isinstance(label, _Boxes)]
    yield "The records are AnnotatedDatums, for an AnnotatedData layer."
    if numbers:
        yield from describe_labels(numbers, names)
    if images:
        yield from _count_boxes(images, names)
        yield from _count_faults(images, names)


def _count_boxes(images: list[_Boxes], names: dict[int, str]) -> Iterator[str]:
    boxes, difficult, showing = Counter[int](), Counter[int](), Counter[int]()
    for _, rows in images:
        boxes.update(int(row[0]) for row in rows)
        difficult.update(int(row[0]) for row in rows if row[-1])
        showing.update({int(row[0]) for row in rows})
    counts = [len(rows) for _, rows in images]
    yield (
        f"{sum(counts)} box(es), at most {max(counts)} in an image; "
        f"{counts.count(0)} image(s) have none"
    )
    if boxes:
        yield (
            f"{len(boxes)} label(s), from {min(boxes)} to {max(boxes)}, "
            f"so num_classes must be at least {max(boxes) + 1}"
        )
        heading = "label", "boxes", "difficult", "images", "class" if names else ""
        lines = [(n, boxes[n], difficult[n], showing[n], names.get(n, "")) for n in sorted(boxes)]
        yield from table([heading, *lines], _MOST_CLASSES)


def _count_faults(images: list[_Boxes], names: dict[int, str]) -> Iterator[str]:
    counts, first = Counter[str](), dict[str, str]()
    for record, rows in images:
        for label, _, *box, _ in rows:
            unnamed = "has an unnamed label" if names and label not in names else ""
            for fault in filter(None, (box_fault(*box), unnamed)):
                counts[fault] += 1
                first.setdefault(fault, record)
    for fault, count in counts.most_common():
        yield f"BAD: a box {fault}, {count} time(s), first in {printable(first[fault])}"


ANNOTATED_DATUM = RecordKind("AnnotatedData", _parse, _describe)
