"""What a Python 2 expression holds, as far as its own file shows."""

import ast
from collections.abc import Iterator

from mpicaffe.tools.python2.module import Module, argument

_FLOAT_TYPES = ("float", "numpy.float", "numpy.float32", "numpy.float64", "numpy.double")
_FLOAT_FUNCTIONS = (
    *_FLOAT_TYPES,
    *("round", "time.time", "numpy.linalg.norm", "numpy.spacing"),
    *(
        f"{package}.{name}"
        for package in ("math", "numpy")
        for name in ("ceil", "cos", "exp", "fabs", "log", "log10", "sin", "sqrt", "tan")
    ),
    *("math.floor", "numpy.floor", "numpy.linspace", "numpy.mean", "numpy.std"),
)
_FLOAT_BY_DEFAULT = ("numpy.empty", "numpy.ones", "numpy.zeros")
_ROUNDINGS = ("numpy.around", "numpy.rint", "numpy.round")
_CHOICES = ("abs", "max", "min", "numpy.abs", "numpy.maximum", "numpy.minimum", *_ROUNDINGS)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv)


class Kinds:
    """A name counts as all that is ever assigned to it in its scope, in whatever order."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[ast.AST, type | None] = {}
        # Such an import may replace any name that has been set before it.
        stars = (alias.lineno for alias in module.find(ast.alias) if alias.name == "*")
        self._last_star = max(stars, default=0)

    def certain(self, node: ast.AST | None) -> type | None:
        """`float` also stands for arrays of floats. `int` and `str` are Python's own."""
        if node is None:
            return None
        if node not in self._known:
            self._known[node] = None  # for a name that is computed from itself
            self._known[node] = self._infer(node)
        return self._known[node]

    def may_be_float(self, node: ast.expr) -> bool:
        return any(
            self.certain(origin) is float or self._module.called(origin) in _ROUNDINGS
            for origin in self._origins(node, set())
        )

    def may_come_from_table(self, node: ast.expr) -> bool:
        """Labels are often a column of a table of floats, as in `boxes[:, 4]`."""
        return any(
            isinstance(origin, ast.Subscript) and isinstance(origin.slice, ast.Tuple)
            for origin in self._origins(node, set())
        )

    def may_be_none(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and any(
            isinstance(origin, ast.Constant) and origin.value is None
            for origin in self._origins(node, set())
        )

    def _infer(self, node: ast.AST) -> type | None:
        match node:
            case ast.Constant(value=value):
                return type(value) if type(value) in (int, float, str) else None
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return self.certain(node.operand)
            case ast.BinOp():
                return self._combine(node.op, self.certain(node.left), self.certain(node.right))
            case ast.Subscript(value=ast.Attribute(attr="shape"), slice=ast.Constant()):
                return int
            case ast.Call():
                return self._result(node)
            case ast.Name():
                return self._variable(node)
        return None

    def _combine(
        self, operator: ast.operator, left: type | None, right: type | None
    ) -> type | None:
        if left is str:
            return str if isinstance(operator, ast.Add | ast.Mod) else None
        if float in (left, right) and isinstance(operator, (*_ARITHMETIC, ast.Pow)):
            return float
        if isinstance(operator, ast.Div) and self._module.has_future("division"):
            return float
        return int if left is right is int and isinstance(operator, _ARITHMETIC) else None

    def _result(self, call: ast.Call) -> type | None:
        name = self._module.called(call)
        if isinstance(call.func, ast.Attribute) and not name:
            if call.func.attr == "format":
                return str if self.certain(call.func.value) is str else None
            dtype = argument(call, 0, "dtype") if call.func.attr == "astype" else None
            return float if dtype and self._module.full_name(dtype) in _FLOAT_TYPES else None
        if name in _FLOAT_BY_DEFAULT:
            dtype = argument(call, 1, "dtype")
            return float if not dtype or self._module.full_name(dtype) in _FLOAT_TYPES else None
        if name in _FLOAT_FUNCTIONS:
            return None if any(k.arg in ("dtype", "out") for k in call.keywords) else float
        return {"int": int, "len": int, "str": str}.get(name)

    def _variable(self, name: ast.Name) -> type | None:
        kinds, updates = set(), []
        for target in self._module.bindings(name):
            parent = self._module.parents[target]
            if isinstance(parent, ast.AugAssign):
                updates.append(parent)
            elif isinstance(parent, ast.Assign) and parent.lineno > self._last_star:
                kinds.add(self.certain(parent.value))
            else:
                return None
        kind = kinds.pop() if len(kinds) == 1 else None
        stays = all(self._combine(u.op, kind, self.certain(u.value)) is kind for u in updates)
        return kind if stays else None

    def _origins(self, node: ast.AST, seen: set[ast.AST]) -> Iterator[ast.AST]:
        """The expression, and those whose type may pass into it."""
        if node not in seen:
            seen.add(node)
            yield node
            for source in self._sources(node):
                yield from self._origins(source, seen)

    def _sources(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
                return [node.left, node.right]
            case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
                return [inner]
            case ast.Call() if self._module.called(node) in _CHOICES:
                return node.args
            case ast.Name():
                return [value for b in self._module.bindings(node) for value in self._values(b)]
        return []

    def _values(self, target: ast.AST) -> list[ast.expr]:
        """What is assigned to a variable, or passed for a parameter by the calls in this file."""
        parent, function = self._module.parents[target], self._module.scope(target)
        if isinstance(parent, ast.Assign | ast.AugAssign):
            return [parent.value]
        if not isinstance(function, ast.FunctionDef) or target not in function.args.args:
            return []
        assert isinstance(target, ast.arg)
        place = function.args.args.index(target)
        default = place - len(function.args.args) + len(function.args.defaults)
        values: list[ast.expr | None] = [function.args.defaults[default] if default >= 0 else None]
        for call in self._module.find(ast.Call):
            match call.func:
                case ast.Name(id=function.name):
                    values.append(argument(call, place, target.arg))
                case ast.Attribute(value=ast.Name(id="self"), attr=function.name) if place:
                    values.append(argument(call, place - 1, target.arg))
        return [value for value in values if value]
