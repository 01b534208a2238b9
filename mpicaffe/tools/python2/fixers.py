"""What fissix, the continuation of lib2to3, does for us."""

import ast
import functools
import importlib
import io
import warnings
from collections.abc import Collection
from typing import Any

from fissix import pygram, refactor
from fissix.fixer_util import is_probably_builtin
from fissix.fixes.fix_print import FixPrint
from fissix.fixes.fix_unicode import FixUnicode
from fissix.pgen2 import parse, tokenize

from mpicaffe.tools.python2.sources import split_lines

_SYNTAX = ("except", "exec", "ne", "numliterals", "paren", "print", "raise", "repr", "tuple_params")
# A fixer goes by spelling alone, so it must stay out of a file that has its own use for the name.
_BUILT_INS = (
    *("apply", "basestring", "execfile", "filter", "input", "intern", "long", "map", "raw_input"),
    *("reduce", "reload", "unicode", "xrange", "zip"),
)
# Not among them: "import" and "next", which break scripts in packages and LMDB's cursors.
_OTHERS = (
    *("asserts", "dict", "exitfunc", "funcattrs", "getcwdu", "has_key", "imports", "imports2"),
    *("itertools", "itertools_imports", "metaclass", "methodattrs", "nonzero", "operator"),
    *("renames", "standarderror", "sys_exc", "throw", "types", "urllib", "xreadlines"),
)


def port_syntax(text: str) -> str:
    return _apply(text, (*_SYNTAX, "strings"))


def port_names(text: str, own_names: Collection[str]) -> str:
    built_ins = (name for name in _BUILT_INS if name not in own_names)
    return _apply(text, (*built_ins, *_OTHERS), print_function=True)


def expand_indentation(text: str) -> str:
    """To Python 2, a tab led to the next multiple of 8 columns. Those in strings stay."""
    lines = split_lines(text)
    in_strings = {
        number
        for kind, _, start, end, _ in tokenize.generate_tokens(io.StringIO(text).readline)
        if kind == tokenize.STRING
        for number in range(start[0], end[0])
    }
    for number, line in enumerate(lines):
        if number not in in_strings:
            rest = line.lstrip(" \t")
            lines[number] = line.removesuffix(rest).expandtabs(8) + rest
    return "".join(lines)


def _apply(text: str, names: tuple[str, ...], *, print_function: bool = False) -> str:
    try:
        return str(_tool(names, print_function).refactor_string(text, ""))
    except parse.ParseError as error:
        raise SyntaxError("invalid syntax", ("", error.context[1][0], 0, "")) from None
    except tokenize.TokenError as error:
        raise SyntaxError(error.args[0], ("", error.args[1][0], 0, "")) from None


class _FixPrint(FixPrint):
    """Leaves `print(...)` alone, where fissix would double the brackets."""

    def transform(self, node: Any, results: Any) -> Any:
        if node.type == pygram.python_symbols.print_stmt and len(node.children) == 2:
            value = node.children[1]
            if value.type == pygram.python_symbols.atom and value.children[0].value == "(":
                return None
        return super().transform(node, results)


class _FixStrings(FixUnicode):
    """Only those that Python 3 refuses, as ur"" or a Windows path with a folder of users."""

    def transform(self, node: Any, results: Any) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(node.value)
        except SyntaxError:
            return super().transform(node, results)


class _FixUnicode(FixUnicode):
    """Only the names: the u before a string does no harm."""

    def transform(self, node: Any, results: Any) -> Any:
        is_variable = node.type == tokenize.NAME and is_probably_builtin(node)
        return super().transform(node, results) if is_variable else None


class _Tool(refactor.RefactoringTool):
    def get_fixers(self) -> tuple[list[Any], list[Any]]:
        fixers = sorted(map(_fixer, self.fixers), key=lambda fixer: fixer.run_order)
        before, after = ([f for f in fixers if f.order == order] for order in ("pre", "post"))
        return before, after

    def log_error(self, *_: object, **__: object) -> None:
        raise  # the error that the caller is handling


@functools.cache
def _tool(names: tuple[str, ...], print_function: bool) -> _Tool:
    return _Tool(names, {"print_function": print_function})


@functools.cache
def _fixer(name: str) -> Any:
    if kind := {"print": _FixPrint, "strings": _FixStrings, "unicode": _FixUnicode}.get(name):
        return kind({}, [])
    module = importlib.import_module(f"fissix.fixes.fix_{name}")
    fixer = getattr(module, "Fix" + name.title().replace("_", ""))({}, [])
    new_name = fixer.new_name
    fixer.new_name = lambda template="packed": new_name(template)  # instead of xxx_todo_changeme
    return fixer
