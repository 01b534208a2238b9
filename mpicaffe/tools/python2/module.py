"""A file's syntax tree, what its names stand for, and edits that leave the rest of its text be."""

import ast
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

_Node = TypeVar("_Node", bound=ast.AST)
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_RENAMED_MODULES = {"cPickle": "pickle"}


class Module:
    """Positions count UTF-8 bytes, as those of the tree do."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # of escapes such as "\d", which still work
            compile(text, "", "exec", dont_inherit=True)  # finds more than the parser does
            self.tree = ast.parse(text)
        self.content = text.encode()
        self._line_starts = [0, *itertools.accumulate(map(len, self.content.splitlines(True)))]
        self._nodes = list(ast.walk(self.tree))
        self._edits: list[tuple[int, int, int, str]] = []
        self.parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self.imports: dict[str, str] = {}  # the full name of each imported one
        self._bindings: dict[str, list[ast.AST]] = defaultdict(list)
        for node in self._nodes:
            self._note_binding(node)

    def find(self, kind: type[_Node]) -> Iterator[_Node]:
        """Outer nodes come before those within them."""
        return (node for node in self._nodes if isinstance(node, kind))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope(self, node: ast.AST) -> ast.AST:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, _SCOPES))

    @property
    def own_names(self) -> set[str]:
        return set(self._bindings)

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        """All that may have given this name its value: targets, parameters, imports and so on."""
        found = self._bindings.get(name.id, [])
        if any(isinstance(node, ast.Global | ast.Nonlocal) for node in found):
            return found
        inner, visible = self.scope(name), list[ast.AST]()
        for scope in (outer for outer in self.ancestors(name) if isinstance(outer, _SCOPES)):
            if scope is inner or not isinstance(scope, ast.ClassDef):
                visible += [node for node in found if self.scope(node) is scope]
                if visible and not isinstance(scope, ast.ClassDef):
                    break
        return visible

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """What `target = ...` or `with ... as target` gives it."""
        parent = self.parents[target]
        if isinstance(parent, ast.withitem):
            return parent.context_expr
        return parent.value if isinstance(parent, ast.Assign) else None

    def full_name(self, node: ast.AST) -> str:
        """As "numpy.zeros" for `np.zeros`, and "len" for the built-in. Otherwise empty."""
        if isinstance(node, ast.Attribute):
            owner = self.full_name(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        if not (bindings := self.bindings(node)):
            return node.id
        return self.imports[node.id] if all(isinstance(b, ast.alias) for b in bindings) else ""

    def called(self, node: ast.AST) -> str:
        return self.full_name(node.func) if isinstance(node, ast.Call) else ""

    def uses(self, package: str) -> bool:
        return any(name.partition(".")[0] == package for name in self.imports.values())

    def has_future(self, feature: str) -> bool:
        return self.imports.get(feature) == f"__future__.{feature}"

    def is_guarded(self, node: ast.AST) -> bool:
        """Whether it is in code that tries one Python's way, or one library's, and then another."""
        for outer in self.ancestors(node):
            if isinstance(outer, ast.Try):
                caught = (ast.unparse(h.type) if h.type else "ImportError" for h in outer.handlers)
                signs, text = ("ImportError", "NameError", "AttributeError"), " ".join(caught)
            elif isinstance(outer, ast.If | ast.IfExp):
                signs, text = ("version", "PY2", "PY3"), ast.unparse(outer.test)
            else:
                continue
            if any(sign in text for sign in signs):
                return True
        return False

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._line_starts[node.lineno - 1] + node.col_offset,
            self._line_starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def text_of(self, node: ast.expr | ast.stmt) -> str:
        return self.content[slice(*self.span(node))].decode()

    def indentation(self, statement: ast.stmt) -> str | None:
        """None if the statement shares its first or last line with another."""
        start, end = self.span(statement)
        before = self.content[start - statement.col_offset : start]
        after = self.content[end : self.content.index(b"\n", end)].strip()
        return None if before.strip() or after[:1] not in (b"", b"#") else before.decode()

    def replace_span(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, 1 << 40, end, text))

    def replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        self.replace_span(*self.span(node), text)

    def rename_attribute(self, node: ast.Attribute, name: str) -> None:
        end = self.span(node)[1]
        self.replace_span(end - len(node.attr), end, name)

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        """Wraps nest as their nodes do. Of two around one node, the first is the outer."""
        (start, end), depth = self.span(node), sum(1 for _ in self.ancestors(node))
        order = (depth << 20) + len(self._edits)
        self._edits += [(start, order, start, before), (end, -order, end, after)]

    def add_after(self, statement: ast.stmt, lines: str) -> None:
        end = self._line_starts[statement.end_lineno or 0]
        self._edits.append((end, -(1 << 40), end, lines))

    def edited(self) -> str:
        parts, position = [], 0
        for start, _, end, text in sorted(self._edits):
            parts += [self.content[position:start].decode(), text]
            position = max(position, end)
        return "".join([*parts, self.content[position:].decode()])

    def _note_binding(self, node: ast.AST) -> None:
        names: list[str] = []
        match node:
            case ast.alias(name=name, asname=alias):
                parent = self.parents[node]
                if isinstance(parent, ast.ImportFrom):
                    full = f"{'.' * parent.level}{parent.module or ''}.{name}"
                else:
                    full = name = name if alias else name.partition(".")[0]
                names = [alias or name]
                self.imports[alias or name] = _RENAMED_MODULES.get(full, full)
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names = [name]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
                names = [node.name] if node.name else []
            case ast.Global() | ast.Nonlocal():
                names = node.names
        for name in names:
            self._bindings[name].append(node)


def argument(call: ast.Call, place: int, keyword: str) -> ast.expr | None:
    if len(call.args) > place:
        return call.args[place]
    return next((given.value for given in call.keywords if given.arg == keyword), None)
