"""Implicit relative imports: in a package, Python 2 looked beside the importing file first."""

import ast
from pathlib import Path

from mpicaffe.tools.python2.module import Module

_FORMS = (".py", ".pyx", ".so", "/__init__.py")


def port_imports(module: Module, path: Path) -> None:
    for statement in sibling_imports(module, path):
        indent, relative = module.indentation(statement), _relative(statement, path)
        if relative and path.name == "__init__.py":
            module.replace(statement, relative)
        elif relative and indent is not None:
            # The file may also run as a script, or be imported with its own folder on the path.
            inner = indent + ("\t" if "\t" in indent else "    ")
            original = module.text_of(statement)
            lines = f"if __package__:\n{inner}{relative}\n{indent}else:\n{inner}{original}"
            module.replace(statement, lines)


def sibling_imports(module: Module, path: Path) -> list[ast.Import | ast.ImportFrom]:
    if module.has_future("absolute_import") or not path.with_name("__init__.py").exists():
        return []
    found: list[ast.Import | ast.ImportFrom] = [
        *(s for s in module.find(ast.Import) if any(_is_sibling(a.name, path) for a in s.names)),
        *(s for s in module.find(ast.ImportFrom) if not s.level and _is_sibling(s.module, path)),
    ]
    return [statement for statement in found if not _is_ported(module.parents[statement])]


def _is_ported(parent: ast.AST) -> bool:
    return isinstance(parent, ast.If) and ast.unparse(parent.test) == "__package__"


def _is_sibling(name: str | None, path: Path) -> bool:
    first = (name or "").partition(".")[0]
    return first != path.stem and any((path.parent / (first + end)).exists() for end in _FORMS)


def _relative(statement: ast.Import | ast.ImportFrom, path: Path) -> str | None:
    if isinstance(statement, ast.ImportFrom):
        return ast.unparse(ast.ImportFrom(statement.module, statement.names, level=1))
    parts = []
    for alias in statement.names:
        package, _, name = alias.name.rpartition(".")
        if not _is_sibling(alias.name, path):
            parts.append(f"import {ast.unparse(alias)}")
        elif package and not alias.asname:
            return None  # no relative import loads a.b and binds a
        else:
            parts.append(f"from .{package} import {ast.unparse(ast.alias(name, alias.asname))}")
    return "; ".join(parts)
