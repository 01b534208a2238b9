"""Where each field of a prototxt stands. Protobuf's parser keeps no places, and stops at the
first field that it does not know.
"""

import re
from dataclasses import dataclass, field

from mpicaffe.errors import UserError

MAX_DEPTH = 32  # real files reach 6

_TOKEN = re.compile(
    r"""\s+ | \#.* | (?P<token> "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' | [\w.+-]+ | . )""",
    re.VERBOSE,
)


@dataclass
class Entry:
    name: str
    line: int
    start: int
    stop: int
    value: str | None = None  # as written, for a single value
    entries: list["Entry"] = field(default_factory=list)

    def find(self, name: str) -> "Entry | None":
        return next((entry for entry in self.entries if entry.name == name), None)

    def text(self, name: str) -> str:
        """The value of an inner field, without its quotes."""
        entry = self.find(name)
        return (entry.value or "").strip("\"'") if entry else ""


def scan(text: str, path: str) -> Entry:
    """As much structure as can be made out. Syntax errors are the parser's to report."""
    root = Entry("", 1, 0, len(text))
    opened, line = [root], 1
    waiting: Entry | None = None  # a field whose value has not come yet
    for match in _TOKEN.finditer(text):
        token, inner = match["token"], opened[-1]
        if token is None:
            line += match[0].count("\n")
        elif token in "{<[":
            if len(opened) > MAX_DEPTH:
                raise UserError(f"{path}:{line}: is nested deeper than the limit of {MAX_DEPTH}")
            # The members of a list, as in `param: [{...}, {...}]`, count as one message.
            opened.append(waiting or inner)
            waiting = None
        elif token in "}>]":
            inner.stop, waiting = match.end(), None
            del opened[max(1, len(opened) - 1) :]
        elif token in ",;" or (token[0] in "\"'" and not waiting):
            if inner.entries:
                inner.entries[-1].stop = match.end()
        elif token == ":":
            continue
        elif waiting:
            waiting.value, waiting.stop, waiting = token, match.end(), None
        else:
            waiting = Entry(token, line, match.start(), match.end())
            inner.entries.append(waiting)
    return root


def without(text: str, entries: list[Entry]) -> str:
    """The text less these fields, which are in order, with all else on the line where it was."""
    pieces, position = [], 0
    for entry in entries:
        pieces += [text[position : entry.start], "\n" * text.count("\n", entry.start, entry.stop)]
        position = entry.stop
    return " ".join([*pieces, text[position:]])
