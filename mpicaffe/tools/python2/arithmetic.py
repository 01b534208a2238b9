"""Keeping the meaning of `/` and `round`, and of the floats that NumPy took as indices."""

import ast
import re
from collections.abc import Iterator

from mpicaffe.tools.python2.kinds import Kinds
from mpicaffe.tools.python2.module import Module, argument

_BLANK = rb"(?:[\s\\]|#.*\n)*"
_AFTER_DIVIDEND = re.compile(rb"(?P<brackets>(?:%b\))*)%b(?P<operator>/=? *)" % (_BLANK, _BLANK))
_SHAPE_ARGUMENTS = {
    **{f"numpy.{name}": (0, "shape") for name in ("empty", "full", "ones", "zeros")},
    **{f"numpy.random.{name}": (2, "size") for name in ("normal", "randint", "uniform")},
    "numpy.linspace": (2, "num"),
    "numpy.random.choice": (1, "size"),
    "numpy.reshape": (1, "newshape"),
}


def port_arithmetic(module: Module) -> None:
    kinds = Kinds(module)
    for count in _counts(module, kinds):
        if not kinds.may_be_none(count):
            module.wrap(count, "int(", ")")
    for call in module.find(ast.Call):
        name = module.called(call)
        if name == "round":
            module.replace(call.func, "py2_round")
        # They gave floats, which a later division must still see.
        elif name in ("math.ceil", "math.floor") and module.called(module.parents[call]) != "int":
            module.wrap(call, "float(", ")")
    for node in doubtful_divisions(module):
        _port_division(module, kinds, node)


def doubtful_divisions(module: Module) -> Iterator[ast.BinOp | ast.AugAssign]:
    """Those whose result may depend on the version of Python."""
    kinds = Kinds(module)
    for node in () if module.has_future("division") else module.find(ast.AST):
        match node:
            case ast.BinOp(op=ast.Div()) | ast.AugAssign(op=ast.Div()):
                if float not in map(kinds.certain, _operands(node)):
                    yield node


def _operands(node: ast.BinOp | ast.AugAssign) -> tuple[ast.expr, ast.expr]:
    return (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)


def _port_division(module: Module, kinds: Kinds, node: ast.BinOp | ast.AugAssign) -> None:
    left, right = _operands(node)
    between = _AFTER_DIVIDEND.match(module.content, module.span(left)[1])
    assert between
    left_end, (slash, right_start) = between.end("brackets"), between.span("operator")
    start, end = module.span(node)
    if kinds.certain(left) is kinds.certain(right) is int:
        module.replace_span(slash, slash + 1, "//")
    elif isinstance(node, ast.BinOp):
        module.wrap(node, "py2_div(", ")")
        if b"\n" in module.content[left_end:slash]:
            module.replace_span(left_end, left_end, ",")
            module.replace_span(slash, right_start, "")
        else:
            ends_line = module.content[right_start] == ord("\n")
            module.replace_span(left_end, right_start, "," if ends_line else ", ")
        _drop_brackets(module, left, start, left_end)
        _drop_brackets(module, right, right_start, end)
    elif can_repeat(left):
        module.replace_span(slash, right_start, f"= py2_idiv({module.text_of(left)}, ")
        module.replace_span(end, end, ")")


def can_repeat(target: ast.expr) -> bool:
    """Whether `target = f(target)` does what an operator in place would."""
    return not any(isinstance(node, ast.Call | ast.Div | ast.Yield) for node in ast.walk(target))


def _drop_brackets(module: Module, operand: ast.expr, start: int, end: int) -> None:
    """An argument does not need those that it had as an operand."""
    inner_start, inner_end = module.span(operand)
    before, after = module.content[start:inner_start], module.content[inner_end:end]
    if isinstance(operand, ast.BinOp) and before == b"(" and after == b")":
        module.replace_span(inner_start - 1, inner_start, "")
        module.replace_span(inner_end, end, "")


def _counts(module: Module, kinds: Kinds) -> Iterator[ast.expr]:
    """The bounds and sizes that may be floats, which NumPy truncated until version 1.12."""
    for piece in module.find(ast.Slice):
        owner = next(node for node in module.ancestors(piece) if isinstance(node, ast.Subscript))
        # Floats are right in np.mgrid and the like, and as the labels of pandas.
        if not (module.full_name(owner.value).startswith("numpy.") or module.uses("pandas")):
            bounds = (bound for bound in (piece.lower, piece.upper, piece.step) if bound)
            yield from (b for b in bounds if kinds.may_be_float(b) or kinds.may_come_from_table(b))
    for call in module.find(ast.Call):
        shapes: list[ast.expr | None] = []
        if (name := module.called(call)) in _SHAPE_ARGUMENTS:
            shapes = [argument(call, *_SHAPE_ARGUMENTS[name])]
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "reshape":
            shapes = [*call.args]
        for shape in filter(None, shapes):
            sizes = shape.elts if isinstance(shape, ast.Tuple | ast.List) else [shape]
            yield from (size for size in sizes if kinds.may_be_float(size))
