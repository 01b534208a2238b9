"""The binary files of MNIST and its kin, and of CIFAR-10."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from mpicaffe.errors import UserError, require
from mpicaffe.formats.files import describe_os_error, read_bytes
from mpicaffe.formats.schema import Datum
from mpicaffe.tools.database_writer import Writer, check_database_path, key_format, new_database
from mpicaffe.tools.progress import track

_IDX_BYTES = b"\0\0\x08"
_LARGEST_IDX_IMAGE = 1 << 28
_CIFAR_RECORD = 1 + 3 * 32 * 32
_CIFAR_FILES = {
    "train": [f"data_batch_{number}.bin" for number in range(1, 6)],
    "test": ["test_batch.bin"],
}


def convert_mnist(images: str, labels: str, path: str, backend: str, *, overwrite: bool) -> None:
    """The IDX files may be gzipped."""
    with ExitStack() as stack:
        image_file, label_file = (stack.enter_context(_opened(each)) for each in (images, labels))
        count, height, width = _idx_shape(image_file, images, "images", axes=3)
        (label_count,) = _idx_shape(label_file, labels, "labels", axes=1)
        require(
            count == label_count, f"{images} has {count} images, but {labels} {label_count} labels"
        )
        datums = (
            Datum(
                channels=1,
                height=height,
                width=width,
                data=_read(image_file, images, height * width),
                label=_read(label_file, labels, 1)[0],
            )
            for _ in range(count)
        )
        writer = stack.enter_context(new_database(path, backend, overwrite=overwrite))
        _write(datums, count, 8, writer)
        for file, name in ((image_file, images), (label_file, labels)):
            _read(file, name, 1, may_end=True)  # gzip compares its checksum at the end


def convert_cifar(folder: str, output: str, backend: str, *, overwrite: bool) -> None:
    parts = []
    for part, names in _CIFAR_FILES.items():
        files = {(path := os.path.join(folder, name)): _cifar_count(path) for name in names}
        parts.append((os.path.join(output, f"cifar10_{part}_{backend}"), files))
        check_database_path(parts[-1][0], overwrite=overwrite)
    with ExitStack() as stack:
        for path, files in parts:
            writer = stack.enter_context(new_database(path, backend, overwrite=overwrite))
            _write(_cifar_datums(files), sum(files.values()), 5, writer)
            writer.flush()


def _write(datums: Iterable[Datum], count: int, digits: int, writer: Writer) -> None:
    key = key_format(digits, count)
    for index, datum in enumerate(track(datums, count, "images")):
        writer.put(key % index, datum.SerializeToString())


def _idx_shape(file: IO[bytes], path: str, content: str, axes: int) -> tuple[int, ...]:
    problem = f"{path}: is not an IDX file of {content}"
    require(_read(file, path, 4, may_end=True) == _IDX_BYTES + bytes([axes]), problem)
    shape = struct.unpack(f">{axes}I", _read(file, path, 4 * axes))
    require(min(shape) and math.prod(shape[1:]) <= _LARGEST_IDX_IMAGE, f"{problem}, or holds none")
    return shape


def _cifar_count(path: str) -> int:
    require(
        os.path.exists(path) or not os.path.exists(path.removesuffix(".bin")),
        f"{path}: is missing; this is CIFAR-10's Python version, and the binary one is needed",
    )
    read_bytes(path, 1)
    count, rest = divmod(os.path.getsize(path), _CIFAR_RECORD)
    require(count and not rest, f"{path}: is cut short, or is not a CIFAR-10 batch")
    return count


def _cifar_datums(files: dict[str, int]) -> Iterator[Datum]:
    for path, count in files.items():
        with _opened(path) as file:
            for _ in range(count):
                record = _read(file, path, _CIFAR_RECORD)
                yield Datum(channels=3, height=32, width=32, data=record[1:], label=record[0])


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    if not os.path.exists(path) and os.path.exists(path + ".gz"):
        path += ".gz"
    zipped = read_bytes(path, 2) == b"\x1f\x8b"
    with gzip.open(path) if zipped else open(path, "rb") as file:
        yield file  # type: ignore[misc]


def _read(file: IO[bytes], path: str, size: int, *, may_end: bool = False) -> bytes:
    try:
        content = file.read(size)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path}: is damaged or cut short") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {describe_os_error(error)}") from None
    if len(content) < size and not may_end:
        raise UserError(f"{path}: is cut short")
    return content
