"""Image files to Datum records, as Caffe's convert_imageset makes them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mpicaffe.data.images import (
    decode_any_depth,
    decode_image,
    opencv,
    read_image_file,
    resize_image,
)
from mpicaffe.data.label_order import is_sorted_by_label
from mpicaffe.data.lists import FileList, ImageList
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.formats.schema import Datum
from mpicaffe.log import log
from mpicaffe.tools.database_writer import Writer, key_format
from mpicaffe.tools.progress import track
from mpicaffe.tools.workers import map_chunks_in_order

_LARGEST_TRANSPOSED = 64 * 64  # pixels; above that, OpenCV splits channels quicker than NumPy


@dataclass(frozen=True)
class Conversion:
    color: bool = True
    size: tuple[int, int] | None = None
    encoded: bool = False
    encode_type: str = ""  # without it, each file's own
    check_size: bool = False
    skip_unreadable: bool = False
    shuffle_seed: int | None = None
    workers: int = 0


def write_images(images: ImageList, conversion: Conversion, writer: Writer) -> None:
    check_labels(images, conversion)
    write_records(images, conversion, writer, lambda some: _to_records(images, some, conversion))


def write_records(
    images: FileList,
    conversion: Conversion,
    writer: Writer,
    to_records: Callable[[list[int]], list[tuple[bytes, Shape]]],
    *,
    warns_of_sizes: bool = True,
) -> None:
    """`to_records` gives each of some images' record, and the shape of its pixels."""
    count = len(images)
    order = np.arange(count)
    if conversion.shuffle_seed is not None:
        log.info("Shuffling data")
        np.random.RandomState(conversion.shuffle_seed).shuffle(order)
    log.info("A total of %d images.", count)

    def convert(chunk: Iterable[int]) -> Iterable[tuple[bytes, Shape] | UserError]:
        indices = list(chunk)
        try:
            return to_records(indices)
        except UserError as error:
            if len(indices) == 1:
                return [error]
        return [result for index in indices for result in convert([index])]

    key = key_format(8, count) + b"_%s"
    sizes = _SizeCheck(conversion.check_size)
    results = track(map_chunks_in_order(convert, order.data, conversion.workers), count, "images")
    for number, (result, index) in enumerate(zip(results, order.data, strict=True)):
        if isinstance(result, UserError):
            line = "" if os.path.isdir(images.source) else f"{images.place(index)}: "
            problem = f"{line}{result}"
            require(
                conversion.skip_unreadable, f"{problem}; --skip_unreadable leaves such files out"
            )
            log.warning("%s", problem)
            continue
        name = images.name(index)
        if warns_of_sizes or conversion.check_size:
            sizes.check(name, result[1])
        writer.put(key % (number, os.fsencode(name)), result[0])
    require(writer.count, f"{images.source}: none of its images can be read")
    if writer.count < count:
        log.warning("%d of the %d images were left out", count - writer.count, count)


def check_labels(images: ImageList, conversion: Conversion) -> None:
    for index in np.flatnonzero(np.asarray(images.labels) % 1)[:1]:
        raise UserError(
            f"{images.place(index)}: has the label {images.labels[index]:g}, but a database holds "
            "only whole numbers; an ImageData layer reads this list as it is"
        )
    if not images.has_labels:
        log.info("%s has no labels, so the records get none", images.source)
    elif conversion.shuffle_seed is None and is_sorted_by_label(images.labels):
        log.warning(
            "%s is sorted by label: for training, give --shuffle, or the layer shuffle: true",
            images.source,
        )


class _SizeCheck:
    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._first: tuple[str, Shape] | None = None
        self._has_warned = False

    def check(self, name: str, shape: Shape) -> None:
        self._first = first_name, first_shape = self._first or (name, shape)
        if shape == first_shape or self._has_warned:
            return
        problem = (
            f"{name} is {format_shape(shape)}, but {first_name} is {format_shape(first_shape)}; "
            "--resize_height and --resize_width give them one size"
        )
        require(not self._strict, problem)
        log.warning("%s, and without that a net needs crop_size", problem)
        self._has_warned = True


def _to_records(
    images: ImageList, indices: list[int], conversion: Conversion
) -> list[tuple[bytes, Shape]]:
    """Reads all, then decodes all: with its code in the CPU cache, a stage is a quarter faster."""
    paths = [images.path(index) for index in indices]
    contents = [read_image_file(path) for path in paths]
    decoded = [_decode(*file, conversion) for file in zip(paths, contents, strict=True)]
    labels = [int(images.labels[index]) if images.has_labels else None for index in indices]
    records = zip(paths, contents, decoded, labels, strict=True)
    datums = (to_datum(*record, conversion).SerializeToString() for record in records)
    shapes = ((image.shape[2], *image.shape[:2]) for image in decoded)
    return list(zip(datums, shapes, strict=True))


def _decode(path: str, content: bytes, conversion: Conversion) -> np.ndarray:
    image = decode_image(content, path, color=conversion.color)
    return resize_image(image, *conversion.size) if conversion.size else image


def to_datum(
    path: str, content: bytes, image: np.ndarray, label: int | None, conversion: Conversion
) -> Datum:
    """`image` is the file's `content`, decoded and resized as `conversion` says."""
    height, width, channels = image.shape
    if conversion.encoded:
        own = os.path.splitext(path)[1][1:].lower()
        wanted = conversion.encode_type.lower() or own
        is_as_wanted = not conversion.size and (own == wanted or (own, wanted) == ("jpeg", "jpg"))
        if is_as_wanted and not conversion.color:
            is_as_wanted = decode_any_depth(content, path).shape[2] == 1
        if not is_as_wanted:
            content = _encode(image, wanted, path)
        return Datum(data=content, label=label, encoded=True)
    if height * width <= _LARGEST_TRANSPOSED:
        planes = image.transpose(2, 0, 1).tobytes()
    else:
        planes = b"".join(opencv().split(image))
    return Datum(
        channels=channels, height=height, width=width, data=planes, label=label, encoded=False
    )


def can_encode(kind: str) -> bool:
    return kind.isalnum() and kind.isascii() and opencv().haveImageWriter(f".{kind}")


def _encode(image: np.ndarray, kind: str, path: str) -> bytes:
    cv2, problem = opencv(), f'{path}: cannot be encoded as "{kind}"; choose an --encode_type'
    require(can_encode(kind), problem)
    try:
        succeeded, content = cv2.imencode(f".{kind}", image)
    except cv2.error:
        succeeded = False
    require(succeeded, problem)
    return content.tobytes()
