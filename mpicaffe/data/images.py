"""Images as Caffe loads them: through OpenCV, as rows, columns and B, G, R channels of bytes."""

import functools
import os
import stat
import threading
from typing import Any

import numpy as np

from mpicaffe.errors import UserError
from mpicaffe.formats.files import describe_os_error
from mpicaffe.log import log

MAX_PIXELS = 1 << 28  # 16384 x 16384
MAX_FILE_BYTES = 1 << 30

_TOO_LARGE = f"is larger than the limit of {MAX_PIXELS} pixels"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_import_lock = threading.Lock()


@functools.cache
def opencv() -> Any:
    """The cv2 module, imported on first use."""
    # OpenCV reads its limit as it loads, and checks it against each header before decoding.
    setting = "OPENCV_IO_MAX_IMAGE_PIXELS"
    with _import_lock:
        unset = setting not in os.environ
        os.environ.setdefault(setting, str(MAX_PIXELS))
        try:
            import cv2
        finally:
            if unset:
                del os.environ[setting]
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    cv2.setNumThreads(0)  # images are spread over threads, so no second pool is wanted
    return cv2


def read_image(path: str, *, color: bool | None = True) -> np.ndarray:
    return decode_image(read_image_file(path), path, color=color)


def read_image_file(path: str) -> bytes:
    if "\0" in path:
        raise UserError(f"{path!r} is not a file name")
    # Python's buffered files would take as long as decoding a small image does.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait
        try:
            return _read_whole(descriptor, path)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {describe_os_error(error)}") from None


def _read_whole(descriptor: int, path: str) -> bytes:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device might never end
        raise UserError(f"{path}: is not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise UserError(f"{path}: is larger than the limit of {MAX_FILE_BYTES} bytes for an image")
    content = os.read(descriptor, status.st_size)
    while len(content) < status.st_size and (more := os.read(descriptor, status.st_size)):
        content += more
    return content


def decode_image(content: bytes, name: str, *, color: bool | None = True) -> np.ndarray:
    """Rows x columns x channels: 3 with `color`, 1 without, and as stored for None.

    `name` is for messages. As in Caffe, None also leaves a photo's EXIF rotation unapplied.
    """
    image = decode_any_depth(content, name, color=color)
    if image.dtype != np.uint8:
        raise UserError(
            f"{name}: has {8 * image.itemsize}-bit values; "
            "force_color or force_gray in transform_param makes bytes of them"
        )
    return image


def decode_any_depth(content: bytes, name: str, *, color: bool | None = None) -> np.ndarray:
    """As `decode_image`, but None also keeps 16-bit and float values."""
    cv2 = opencv()
    flags = {True: cv2.IMREAD_COLOR, False: cv2.IMREAD_GRAYSCALE, None: cv2.IMREAD_UNCHANGED}[color]
    if content.startswith(b"\x89PNG"):
        flags |= cv2.IMREAD_IGNORE_ORIENTATION  # the OpenCV of Caffe's time did not rotate PNGs
    image = _decode(content, name, flags)
    if image is None and content.startswith(_JPEG_START) and not content.endswith(_JPEG_END):
        image = _decode(content + _JPEG_END, name, flags)
        if image is not None:
            log.warning("%s: the JPEG is cut short; as in Caffe, what is missing is grey", name)
    if image is None:
        reason = "it is damaged, or in an unknown format" if content else "it is empty"
        raise UserError(f"{name}: is not a readable image: {reason}")
    return image if image.ndim == 3 else image[..., None]


def resize_image(
    image: np.ndarray, height: int, width: int, interpolation: str = "LINEAR"
) -> np.ndarray:
    """`interpolation` is the name of one of OpenCV's methods, without INTER_."""
    if image.shape[:2] == (height, width):
        return image
    if height * width > MAX_PIXELS:
        raise UserError(f"an image resized to {height}x{width} {_TOO_LARGE}")
    cv2, image = opencv(), np.atleast_3d(image)
    method = getattr(cv2, f"INTER_{interpolation}")
    # Some of OpenCV's methods take four channels at most.
    parts = [
        np.atleast_3d(cv2.resize(image[..., i : i + 4], (width, height), interpolation=method))
        for i in range(0, image.shape[2], 4)
    ]
    return parts[0] if len(parts) == 1 else np.dstack(parts)


def _decode(content: bytes, name: str, flags: int) -> np.ndarray | None:
    cv2 = opencv()
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise UserError(f"{name}: {_TOO_LARGE}") from None
        return None
    # A program that imported OpenCV before us has only OpenCV's own, higher limit.
    if image is not None and image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise UserError(f"{name}: {_TOO_LARGE}")
    return image
