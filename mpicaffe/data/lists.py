"""Text files that name other files: image lists and lists of HDF5 files."""

import os
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

import numpy as np

from mpicaffe.data.plain_lines import Column, PlainLines, plain_lines
from mpicaffe.errors import UserError, require
from mpicaffe.formats.files import read_text_pieces
from mpicaffe.log import log

_MAX_STREAM_BYTES = 256 << 20  # a pipe or a device might never end
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_WORD = re.compile(r'"[^"]+"|\S+')
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # how read_text keeps bytes that are not UTF-8
_LABEL_LIMIT = 2**31  # what a Datum can hold


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped."""
    for number, text in _whole_lines(path):
        yield from _stripped(text, number)


def _whole_lines(path: str) -> Iterator[tuple[int, str]]:
    """Many lines at a time, each ending in LF, with the number of the first."""
    pieces: Iterable[str] = read_text_pieces(path)
    if not os.path.isfile(path):
        pieces = list(read_text_pieces(path, _MAX_STREAM_BYTES))
    number, begun = 1, list[str]()
    for piece in pieces:
        require("\0" not in piece, f"{path}: is not a text file")
        lines, end, rest = piece.rpartition("\n")
        if end:
            yield number, "".join([*begun, lines, end])
            number, begun = number + piece.count("\n"), []
        begun.append(rest)
    yield number, "".join([*begun, "\n"])


def _stripped(text: str, first_number: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), first_number):
        # Joined lists keep each part's byte order mark, and DOS ends files with Ctrl-Z.
        if stripped := line.strip().strip("\ufeff\u200b\x1a"):
            yield number, stripped


class FileList:
    """File names, packed, so that a list of millions costs little more than its text."""

    def __init__(self, source: str, root: str = "") -> None:
        self.source = source
        self._root = root
        self._names = bytearray()
        self._name_starts = array("Q", [0])
        self._line_numbers = array("I")
        self._has_warned = False

    def append(self, name: str, line_number: int) -> None:
        if name[0] == name[-1] == '"':
            name = name[1:-1]
        self._names += name.encode(errors="surrogateescape")
        self._name_starts.append(len(self._names))
        self._line_numbers.append(line_number)
        is_utf8 = name.isascii() or not _STRAY_BYTE.search(name)
        if not is_utf8 and not os.path.exists(self.path(len(self) - 1)):
            shown = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
            raise UserError(
                f"{self.source}:{line_number}: there is no file {shown}, whose name "
                "is not UTF-8; if the list is in another encoding, save it as UTF-8"
            )

    def extend(self, names: Column, line_numbers: np.ndarray) -> None:
        stops = len(self._names) + names.lengths.cumsum()
        self._names += names.text
        self._name_starts.frombytes(stops.astype(self._name_starts.typecode).tobytes())
        self._line_numbers.frombytes(line_numbers.astype(self._line_numbers.typecode).tobytes())

    def __len__(self) -> int:
        return len(self._line_numbers)

    def name(self, index: int) -> str:
        """As the list has it."""
        return os.fsdecode(
            bytes(self._names[self._name_starts[index] : self._name_starts[index + 1]])
        )

    def place(self, index: int) -> str:
        return f"{self.source}:{self._line_numbers[index]}"

    def path(self, index: int) -> str:
        """Where the file is: where Caffe would look for it, unless it is only found elsewhere."""
        name = self.name(index)
        expected = self._root + name
        if os.path.exists(expected):
            return expected
        for folder in ("", os.path.dirname(self.source)):
            for spelling in _spellings(name):
                for path in (self._root + spelling, os.path.join(self._root, spelling)):
                    if os.path.exists(path := os.path.join(folder, path)):
                        self._warn(expected, path)
                        return path
        return expected

    def _warn(self, expected: str, path: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: %s is not under the working directory; using %s, and likewise for the rest",
                *(self.source, expected, path),
            )


class ImageList(FileList):
    def __init__(self, source: str, root: str = "") -> None:
        super().__init__(source, root)
        self.labels = array("d")
        self.has_labels = True  # otherwise they are all 0


def read_file_list(source: str) -> FileList:
    """One name on each line; or, as Caffe also takes them, several with no spaces in them."""
    files = FileList(source)
    folder = os.path.dirname(source)
    for number, line in _entries(source, ""):
        words = line.split()
        several = any(os.path.isfile(os.path.join(base, words[0])) for base in ("", folder))
        for name in words if several and not os.path.exists(line) else [line]:
            files.append(name, number)
    require(files, f"{source}: names no files")
    return files


def read_image_list(source: str, root: str = "") -> ImageList:
    """Lines of a path and a label, or all without a label. `root` goes in front of each path."""
    images = ImageList(source, root)
    unlabelled = array("I")

    def take(lines: PlainLines) -> bool:
        labels = lines.labels()
        if labels is None or (abs(labels) >= _LABEL_LIMIT).any():
            return False
        images.extend(lines.names(), lines.numbers)
        images.labels.frombytes(labels.tobytes())
        return True

    for number, line in _entries(source, root, take):
        name, *label = line.rsplit(None, 1)
        images.append(name, number)
        value = _number(label[0]) if label else 0
        # What looks like more labels, or like a comma before one, may be part of the name.
        is_odd = name[-1] in ",;" or (name[-1].isdigit() and _count_labels(line) > len(label))
        if value is None or (is_odd and not os.path.exists(images.path(len(images) - 1))):
            raise UserError(f"{source}:{number}: {_fault(line)}")
        images.labels.append(value)
        if not label:
            unlabelled.append(number)
    require(images, f"{source}: names no images")
    images.has_labels = len(unlabelled) < len(images)
    if unlabelled and images.has_labels:
        raise UserError(f"{source}:{unlabelled[0]}: expected a path, a space and a label")
    return images


def read_pair_list(source: str, root: str, second: str) -> tuple[FileList, FileList]:
    """Lines of an image's path and one more word, which `second` describes. If it is empty, that
    word may be missing, and the second list is empty.
    """
    images, others = FileList(source, root), FileList(source, root)

    def take(lines: PlainLines) -> bool:
        if lines.has_spaced_names:
            return False
        images.extend(lines.names(), lines.numbers)
        if second:
            others.extend(lines.last_words(), lines.numbers)
        return True

    for number, line in _entries(source, root, take):
        words = _WORD.findall(line)
        if len(words) > 2:
            words = re.split(r" *\t\s*", line)
        if len(words) > 2 or (len(words) < 2 and (second or len(_WORD.findall(line)) > 2)):
            raise UserError(
                f"{source}:{number}: expected an image's path{second and f', a space and {second}'}"
                "; put a path that has spaces in double quotes"
            )
        images.append(words[0], number)
        if second:
            others.append(words[1], number)
    require(images, f"{source}: names no images")
    return images, others


def _count_labels(line: str) -> int:
    words = re.split(r"[\s,;]+", line)[1:]
    return sum(1 for _ in takewhile(_NUMBER.fullmatch, reversed(words)))


def _fault(line: str) -> str:
    last, count = line.split()[-1], _count_labels(line)
    if count > 1:
        hint = " (a fraction is written with a point)" * (count == 2 and "," in last)
        return f"has {count} labels, but an image can have only one{hint}; HDF5Data takes several"
    if re.search(r"[,;]\s*\S+$", line) and count:
        return "only a space may come between the path and the label"
    return f"expected a path and then a number as its label, but the line ends in {last[:40]!r}"


def _entries(
    source: str, root: str, take: Callable[[PlainLines], bool] | None = None
) -> Iterator[tuple[int, str]]:
    """A line that starts with # is a comment, unless a file is called so.

    `take` is offered many plain lines at once. Those that it declines come one by one.
    """
    for first_number, text in _whole_lines(source):
        if take and (lines := plain_lines(text, first_number)) and take(lines):
            continue
        for number, line in _stripped(text, first_number):
            if line[0] != "#" or os.path.isfile(root + line.rsplit(None, 1)[0]):
                yield number, line


def _number(word: str) -> float | None:
    if not (word.isdecimal() or _NUMBER.fullmatch(word)):
        return None
    value = float(word)
    return value if abs(value) < _LABEL_LIMIT else None


def _spellings(name: str) -> Iterator[str]:
    """A list that was written on another system may spell a name differently from the disk."""
    yield name
    name = name.replace("\\", "/")
    yield from (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
