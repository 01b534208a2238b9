"""Checking the pages of an LMDB's tree before the library reads them.

The library trusts its file: a page beyond the end kills the process with SIGBUS, and a cursor that
steps onto a zeroed one aborts it.
"""

import mmap
import struct
from collections.abc import Iterator

_MAGIC = struct.pack("=I", 0xBEEFC0DE)  # follows the header of the first page
_ROOT_AND_TRANSACTION = struct.Struct("=112x Q 8x Q")  # in each of the first two pages
_NODE = struct.Struct("=IHH")  # a value's size, flags, the key's size
_BRANCH, _LEAF = 1, 2
_OVERFLOWS = 1  # a node's flag: its value has pages of its own


class PageError(Exception):
    pass


class LmdbPages:
    """The pages of a file that the library has opened, and found not to be empty."""

    def __init__(self, path: str, page_size: int) -> None:
        with open(path, "rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._page_size = page_size
        self._header_size = size = self._bytes.find(_MAGIC)
        self._is_format_1 = size > 16
        self._header = struct.Struct(f"=Q {size - 14}x HH")  # number, kind, end of the node offsets
        starts = (size, page_size + size)
        commits = [_ROOT_AND_TRANSACTION.unpack_from(self._bytes, start) for start in starts]
        self._root, _ = max(commits, key=lambda commit: commit[1])

    def leaf_sizes(self) -> Iterator[int]:
        """The records in each leaf, in key order. Each is checked only when it is asked for."""
        return (count for _, count in self._leaves())

    def check_all(self) -> None:
        """Check that the file holds every record, reading the keys' pages and no large values."""
        for page, count in self._leaves():
            for start, size, flags, key_size in self._nodes(page, count):
                if flags & _OVERFLOWS:
                    start += _NODE.size + key_size + (key_size % 2 if self._is_format_1 else 0)
                    (first,) = struct.unpack_from("=Q", self._bytes, start)
                    self._require_page(first + (self._header_size + size - 1) // self._page_size)

    def _leaves(self) -> Iterator[tuple[int, int]]:
        pending, branches = [self._root], set()
        while pending:
            self._require_page(page := pending.pop())
            number, kind, end = self._header.unpack_from(self._bytes, page * self._page_size)
            count = (end if self._is_format_1 else end - self._header_size) // 2
            if number != page or kind not in (_BRANCH, _LEAF) or count < 1 or page in branches:
                raise PageError(f"page {page} is zeroed or overwritten")
            if kind == _LEAF:
                yield page, count
            else:  # a branch's nodes hold page numbers, where a leaf's hold sizes and flags
                branches.add(page)
                pending += [low | high << 32 for _, low, high, _ in self._nodes(page, count)][::-1]

    def _nodes(self, page: int, count: int) -> list[tuple[int, int, int, int]]:
        """Where each starts in the file, and its fields."""
        start = page * self._page_size
        base = start + (self._header_size if self._is_format_1 else 0)
        try:
            offsets = struct.unpack_from(f"={count}H", self._bytes, start + self._header_size)
            return [(base + at, *_NODE.unpack_from(self._bytes, base + at)) for at in offsets]
        except struct.error:
            raise PageError(f"page {page} is overwritten") from None

    def _require_page(self, page: int) -> None:
        if (page + 1) * self._page_size > len(self._bytes):
            raise PageError(f"page {page} lies beyond the end of the file")
