"""The functions that are written into ported files, which so depend on nothing new."""

import ast
import builtins
import itertools
import re

from mpicaffe.tools.python2.module import Module

_HELPERS = {
    "py2_is_int": """
def py2_is_int(x):
    if isinstance(x, (list, tuple)):
        return all(map(py2_is_int, x))
    return isinstance(x, int) or type(x).__module__.startswith("numpy") and x.dtype.kind in "biu"
""",
    "py2_div": '''
def py2_div(a, b):
    """Python 2's a / b, which rounds down for integers and for arrays of them."""
    return a // b if py2_is_int(a) and py2_is_int(b) else a / b
''',
    "py2_idiv": '''
def py2_idiv(a, b):
    """Python 2's a /= b, which changes an array in place."""
    if py2_is_int(a) and py2_is_int(b):
        a //= b
    else:
        a /= b
    return a
''',
    "py2_round": '''
def py2_round(number, ndigits=0):
    """Python 2's round, which gives a float, and takes halves away from zero."""
    from decimal import ROUND_HALF_UP, Context, Decimal
    exact, context = Decimal(float(number)), Context(prec=999, rounding=ROUND_HALF_UP)
    return float(context.quantize(exact, Decimal(f"1e{-ndigits}")) if exact.is_finite() else exact)
''',
}


def add_helpers(module: Module) -> str:
    """The text with the helpers that it calls, after the imports that precede the first call."""
    calls = [name for name in module.find(ast.Name) if name.id in _HELPERS]
    needed = {name.id for name in calls}
    if needed & {"py2_div", "py2_idiv"}:
        needed.add("py2_is_int")
    missing = [code for name, code in _HELPERS.items() if name in needed - module.own_names]
    helpers = "\n".join(_unshadowed(code, module) for code in missing)
    if not helpers:
        return module.edited()
    first, body = min(name.lineno for name in calls), module.tree.body
    earlier = [
        statement
        for statement, following in itertools.pairwise(body)
        if (statement.end_lineno or 0) < following.lineno <= first
        and (
            isinstance(statement, ast.Import | ast.ImportFrom)
            or (statement is body[0] and ast.get_docstring(module.tree) is not None)
        )
    ]
    if earlier:
        module.add_after(earlier[-1], f"\n{helpers}\n")
    else:
        start = re.match(rb"(?:[ \t]*(?:#.*)?\n)*", module.content)
        assert start
        module.replace_span(start.end(), start.end(), f"{helpers.lstrip()}\n\n")
    return module.edited()


def _unshadowed(code: str, module: Module) -> str:
    """Scripts have variables called `list`, `map` or `type`, which would hide the built-ins."""
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    if hidden := ", ".join(sorted(used & module.own_names & vars(builtins).keys())):
        return re.sub(
            r'\):\n(?:    """.*\n)?', rf"\g<0>    from builtins import {hidden}\n", code, count=1
        )
    return code
