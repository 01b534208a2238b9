"""Which Python a file was written for, since `/` and `round` are spelt alike in both."""

import ast
import re

from mpicaffe.tools.python2.module import Module

MARK = "# Ported to Python 3 by mpicaffe upgrade_python."

_NAMES_OF_2 = (
    *("basestring", "execfile", "file", "long", "raw_input", "reduce", "unichr", "unicode"),
    *("xrange", "itertools.imap", "itertools.izip", "sys.maxint", "urllib.urlretrieve"),
)
_METHODS_OF_2 = ("has_key", "iteritems", "iterkeys", "itervalues")
_MODULES_OF_2 = (
    *("ConfigParser", "HTMLParser", "Queue", "StringIO", "Tkinter", "__builtin__", "cPickle"),
    *("cStringIO", "httplib", "urllib2", "urlparse"),
)
_MODULES_OF_3 = (
    *("asyncio", "collections.abc", "dataclasses", "pathlib", "queue", "statistics", "typing"),
    *("urllib.parse", "urllib.request"),
)
_SYNTAX_OF_3 = (
    *(ast.AnnAssign, ast.AsyncFunctionDef, ast.JoinedStr, ast.MatMult, ast.Match, ast.NamedExpr),
    *(ast.Nonlocal, ast.YieldFrom),
)


def version_of(module: Module) -> int | None:
    """For a file that Python 3 takes as it is. None if nothing in it tells."""
    text = module.content.decode()
    has_options = any(
        call.keywords and module.called(call) == "print" for call in module.find(ast.Call)
    )
    if has_signs_of_3(module) or (has_options and not module.has_future("print_function")):
        return 3
    if any(_is_of_2(module, node) for node in module.find(ast.AST)):
        return 2
    if interpreter := re.match(r"#!.*python([23])", text):
        return int(interpreter[1])
    return None


def has_signs_of_3(module: Module) -> bool:
    """Other than those that porting a file's syntax brings in."""
    is_marked = MARK.encode() in module.content
    return is_marked or any(_is_of_3(module, node) for node in module.find(ast.AST))


def has_print_statement(module: Module) -> bool:
    """Some are expressions to Python 3, as `print >>file, x` and `print ("%d") % n`."""
    if module.has_future("print_function"):
        return False
    for statement in module.find(ast.Expr):
        is_call = module.called(statement.value) == "print"
        if not is_call and re.match(r"print\b", module.text_of(statement)):
            return True
    return False


def _is_of_2(module: Module, node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr=method, value=owner)) if method in _METHODS_OF_2:
            # pandas and six have such methods under Python 3 too.
            found = not module.uses("pandas") and not module.full_name(owner)
        case ast.Name() | ast.Attribute():
            found = "*" not in module.imports or getattr(node, "id", "") == "xrange"
            found = found and module.full_name(node) in _NAMES_OF_2
        case ast.Import() | ast.ImportFrom():
            found = any(name in _MODULES_OF_2 for name in _imported(node))
        case _:
            return False
    return found and not module.is_guarded(node)


def _is_of_3(module: Module, node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="super"), args=[]) | ast.arguments(kwonlyargs=[_, *_]):
            return True
        case ast.arg(annotation=ast.expr()) | ast.FunctionDef(returns=ast.expr()):
            return True
        case ast.Raise(cause=ast.expr()) | ast.Starred(ctx=ast.Store()):
            return True
        case ast.Import() | ast.ImportFrom():
            found = any(name in _MODULES_OF_3 for name in _imported(node))
            return found and not module.is_guarded(node)
    return isinstance(node, _SYNTAX_OF_3)


def _imported(node: ast.Import | ast.ImportFrom) -> list[str | None]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [] if node.level else [node.module]
