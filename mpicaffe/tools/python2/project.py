"""Porting all the files of a project."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mpicaffe.errors import UserError
from mpicaffe.tools.python2 import fixers
from mpicaffe.tools.python2.arithmetic import doubtful_divisions, port_arithmetic
from mpicaffe.tools.python2.cuda import port_cuda
from mpicaffe.tools.python2.cython import port_cython
from mpicaffe.tools.python2.helpers import add_helpers
from mpicaffe.tools.python2.idioms import port_idioms
from mpicaffe.tools.python2.imports import port_imports
from mpicaffe.tools.python2.leaks import port_leaks
from mpicaffe.tools.python2.leftovers import Leftover, leftovers, leftovers_of_2
from mpicaffe.tools.python2.libraries import port_libraries
from mpicaffe.tools.python2.module import Module
from mpicaffe.tools.python2.sources import CYTHON_SUFFIXES, Source, add_to_head, find_sources
from mpicaffe.tools.python2.versions import MARK, has_print_statement, has_signs_of_3, version_of

_MIXED = "this file mixes both Pythons, so / is left; if it divides integers, it may need to be //"
_UNTOLD = "/ is left as true division; if this file was written for Python 2, give --assume 2"


@dataclass
class File:
    source: Source
    version: int | None = None  # that of the Python it was written for, if the file itself tells
    leftovers: list[Leftover] = field(default_factory=list)  # by the lines of the ported text


class Project:
    """Ports in memory. `assumed` is the version of the files that do not tell their own."""

    def __init__(self, root: Path, assumed: int | None = None) -> None:
        self.files: list[File] = []
        self.failures: list[str] = []  # a message for each file that is left as it is
        for path in find_sources(root):
            with self._leaving_on_failure(path):
                self.files.append(_read(path))
        self.versions = Counter(file.version for file in self.files)
        self.assumed = assumed or (2 if self.versions[2] > self.versions[3] else 3)
        self._is_in_doubt = not assumed and (self.versions[2] > 0 or not self.versions[3])
        read, self.files = self.files, []
        for file in read:
            with self._leaving_on_failure(file.source.path):
                self._port(file)
                self.files.append(file)

    @property
    def changed(self) -> list[Source]:
        """Files that tell no version come first: if writing stops, the others still tell theirs."""
        files = sorted(self.files, key=lambda file: file.version is not None)
        return [file.source for file in files if file.source.is_changed]

    def _port(self, file: File) -> None:
        source, version = file.source, file.version or self.assumed
        if source.path.suffix in CYTHON_SUFFIXES:
            keeps_python_2 = version == 2 and source.path.suffix == ".pyx"
            source.text = port_cython(source.text, source.path, keeps_python_2=keeps_python_2)
            return
        is_mixed = version == 3 and source.is_changed  # it had some of Python 2's syntax as well
        if version == 2 or is_mixed:
            source.text = _port_python_2(file, with_arithmetic=not is_mixed)
        mark = f"{MARK}\n" if source.is_changed and MARK not in source.text else ""
        module = Module(source.text)
        port_libraries(module)
        source.text = add_to_head(module.edited(), mark)
        module = Module(source.text)
        found = [*leftovers(module)]
        if version == 2:
            found += leftovers_of_2(module, source.path)
        elif is_mixed or (file.version is None and self._is_in_doubt):
            doubt = _MIXED if is_mixed else _UNTOLD
            found += [(node.lineno, doubt) for node in doubtful_divisions(module)]
        file.leftovers = sorted(set(found))

    @contextmanager
    def _leaving_on_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.failures.append(str(error))
        except SyntaxError as error:
            self.failures.append(f"{path}:{error.lineno or 1}: cannot be parsed: {error.msg}")
        except (RecursionError, ValueError) as error:  # deep nesting, or null bytes
            self.failures.append(f"{path}: cannot be parsed: {error}")


def _read(path: Path) -> File:
    """With its syntax ported, if Python 3 does not take that."""
    source = Source(path)
    if path.suffix in CYTHON_SUFFIXES:
        return File(source)
    try:
        module = Module(source.text)
        if has_signs_of_3(module) or not has_print_statement(module):
            return File(source, version_of(module))
    except SyntaxError:
        pass
    source.text = fixers.port_syntax(source.text)
    try:
        Module(source.text)
    except IndentationError:
        source.text = fixers.expand_indentation(source.text)
    return File(source, 3 if has_signs_of_3(Module(source.text)) else 2)


def _port_python_2(file: File, *, with_arithmetic: bool) -> str:
    text = re.sub(r"\A(#!.*python)2[.\d]*", r"\g<1>3", file.source.text)
    rules: list[Callable[[Module], None]] = [
        port_idioms,
        port_leaks,
        port_cuda,
        partial(port_imports, path=file.source.path),
    ]
    # One rule after the other, so that their edits cannot overlap.
    for rule in [port_arithmetic, *rules] if with_arithmetic else rules:
        module = Module(text)
        rule(module)
        text = module.edited()
    # Python 2's `input` evaluates what is typed, which is too much to bring in on a guess.
    text = fixers.port_names(text, module.own_names | (set() if file.version == 2 else {"input"}))
    return add_helpers(Module(text))
