"""A project's source files, whose encoding, line ends and permissions outlast a change."""

import difflib
import io
import os
import re
import shutil
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpicaffe.errors import UserError, require
from mpicaffe.formats.files import describe_os_error, read_bytes, replacing
from mpicaffe.log import log

CYTHON_SUFFIXES = (".pyx", ".pxd", ".pxi")
_LIMIT = 4 << 20  # bytes; fissix takes about a minute for as many
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "bin/activate")


def find_sources(root: Path) -> Iterator[Path]:
    """Hidden folders, installed packages and whatever links lead to are no part of the project."""
    if not root.is_dir():
        read_bytes(str(root), 0)
        yield root
        return
    for folder, folders, names in os.walk(root, onerror=_warn_unreadable):
        folders[:] = sorted(name for name in folders if _is_own(Path(folder, name)))
        for path in (Path(folder, name) for name in sorted(names)):
            if path.name.startswith(".") or not _is_source(path):
                continue
            if not path.is_symlink():
                yield path
            elif not path.resolve().is_relative_to(root.resolve()):
                log.warning("%s is left: it is a link to a file outside %s", path, root)


def _warn_unreadable(error: OSError) -> None:
    log.warning("%s is left: %s", error.filename, describe_os_error(error))


def _is_own(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / sign) for sign in _ENVIRONMENT_SIGNS)
    return not (is_environment or folder.name.startswith(".") or folder.name == "site-packages")


def _is_source(path: Path) -> bool:
    if path.suffix:
        return path.suffix in (".py", *CYTHON_SUFFIXES) and path.is_file()
    is_program = path.is_file() and os.access(path, os.R_OK | os.X_OK)
    return is_program and bool(re.match(rb"#!.*python", read_bytes(str(path), 100)))


def split_lines(text: str) -> list[str]:
    """As Python does in source, where a form feed ends no line."""
    return io.StringIO(text, newline="").readlines()


def add_to_head(text: str, line: str) -> str:
    """Below the lines that name the interpreter and the encoding, which must come first."""
    head = re.match(r"(?:(?:[ \t]*#.*)?\n)??[ \t]*#.*coding[:=].*\n|#!.*\n|", text)
    assert head
    return head[0] + line + text[head.end() :]


class Source:
    """`original` and `text`, which is for the caller to change, end every line with LF."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = read_bytes(str(path), _LIMIT + 1)
        require(len(self._content) <= _LIMIT, f"{path}: is larger than {_LIMIT >> 20} MiB")
        try:
            lines = iter(self._content.splitlines(keepends=True))
            self._encoding = tokenize.detect_encoding(lines.__next__)[0]
            self._lines = split_lines(self._content.decode(self._encoding))
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise UserError(f"{path}: is not text in UTF-8 or its own coding: {error}") from None
        self.original = self.text = "".join(line.rstrip("\r\n") + "\n" for line in self._lines)

    @property
    def is_changed(self) -> bool:
        return self.text != self.original

    def original_line(self, number: int) -> int:
        """The line of `original` that became this one of `text`. Both count from 1."""
        for _, start, end, new_start, new_end in self._changes():
            if new_start < number <= new_end:
                return max(min(start + number - new_start, end), 1)
        return number

    def diff(self) -> bytes:
        """In the file's own bytes, so that `patch` can apply it and take it back."""
        old, new = (
            content.splitlines(keepends=True) for content in (self._content, self._encode())
        )
        name = os.fsencode(self.path) + b"\t" * (" " in str(self.path))
        return b"".join(
            line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n"
            for line in difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
        )

    def write(self) -> None:
        path = self.path.resolve()
        with replacing(str(path)) as partial:
            Path(partial).write_bytes(self._encode())
            with suppress(PermissionError):  # only root can give a file to someone else
                os.chown(partial, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, partial)

    def _changes(self) -> list[tuple[str, int, int, int, int]]:
        old, new = split_lines(self.original), split_lines(self.text)
        return list(difflib.SequenceMatcher(None, old, new).get_opcodes())

    def _encode(self) -> bytes:
        """Each line ends as the one that it came from."""
        ends = [line[len(line.rstrip("\r\n")) :] for line in self._lines]
        new, lines = split_lines(self.text), []
        for _, start, end, new_start, new_end in self._changes():
            for index, line in enumerate(new[new_start:new_end], start):
                lines.append(line[:-1] + (ends[max(min(index, end - 1), 0)] or ends[0] or "\n"))
        if not ends[-1]:
            lines[-1] = lines[-1].rstrip("\r\n")
        return "".join(lines).encode(self._encoding)
