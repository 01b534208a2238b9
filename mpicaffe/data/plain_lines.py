"""Many lines of a list at once, where all of them are plain: a name, a space or tab, and a word.

Python takes two microseconds to check and clean one line, and a list may have ten million.
"""

import re
from typing import NamedTuple

import numpy as np

_MOST_DIGITS = 9  # of a label that is parsed as an integer, which is quicker
_SOUND_BYTES = bytes(range(32, 256)).replace(b'"', b"") + b"\t\n"
# Unicode's other spaces, invisible marks, and bytes that were not UTF-8.
_UNSOUND = re.compile("[\x85\xa0\u1680\u2000-\u206f\u3000\udc80-\udcff\ufeff]")


class Column(NamedTuple):
    text: bytes  # the entries, joined
    lengths: np.ndarray


class PlainLines(NamedTuple):
    data: np.ndarray  # the bytes of all
    starts: np.ndarray
    gaps: np.ndarray  # the last space or tab of each line
    ends: np.ndarray  # its LF
    numbers: np.ndarray
    has_spaced_names: bool

    def names(self) -> Column:
        return Column(self._between(self.starts, self.gaps), self.gaps - self.starts)

    def last_words(self) -> Column:
        return Column(self._between(self.gaps + 1, self.ends), self.ends - self.gaps - 1)

    def labels(self) -> np.ndarray | None:
        """The last words, if each is a simple number and no name may end in another label."""
        name_ends, words = self.data[self.gaps - 1], self._between(self.gaps, self.ends)
        may_go_on = self.has_spaced_names or _has_any(self.data, b",;")
        if may_go_on and _has_any(name_ends, b",;0123456789"):
            return None
        others = words.translate(None, b" \t0123456789")
        if not others and (self.ends - self.gaps <= _MOST_DIGITS + 1).all():
            return np.fromstring(words, np.int64, sep=" ").astype(np.float64)
        if others.translate(None, b"-."):
            return None
        try:
            return np.fromiter(map(float, words.split()), np.float64, len(self.gaps))
        except ValueError:
            return None

    def _between(self, starts: np.ndarray, stops: np.ndarray) -> bytes:
        edges = np.stack([starts, stops], axis=1).ravel()
        is_inside = np.tile([False, True], len(starts)).repeat(np.diff(edges, prepend=0))
        return self.data[: len(is_inside)][is_inside].tobytes()


def plain_lines(text: str, first_number: int) -> PlainLines | None:
    """None, unless each line of `text` is plain or empty. It must end in LF."""
    if not text.isascii() and _UNSOUND.search(text):
        return None
    content = text.encode()
    if content.translate(None, _SOUND_BYTES):
        return None
    data = np.frombuffer(content, np.uint8)
    spaces = np.flatnonzero(data <= ord(" "))
    breaks = np.flatnonzero(data[spaces] == ord("\n"))
    ends = spaces[breaks]
    starts = np.concatenate([[0], ends[:-1] + 1])
    kept = np.flatnonzero(starts < ends)
    starts, gaps, ends = starts[kept], spaces[breaks[kept] - 1], ends[kept]
    if not ((starts < gaps) & (gaps < ends - 1)).all():
        return None
    if _has_any(data[starts], b"# \t") or _has_any(data[gaps - 1], b" \t"):
        return None
    has_spaced_names = len(spaces) > len(breaks) + len(kept)
    return PlainLines(data, starts, gaps, ends, first_number + kept, has_spaced_names)


def _has_any(data: np.ndarray, characters: bytes) -> bool:
    content = data.tobytes()
    return any(character in content for character in characters)
