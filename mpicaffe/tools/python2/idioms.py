"""Python 2's ways with files, bytes, iterators and sorting that fissix does not port safely."""

import ast
import builtins
import re
from collections.abc import Iterator

from mpicaffe.tools.python2.kinds import Kinds
from mpicaffe.tools.python2.module import Module, argument

# The cursors of databases and tar files keep their `next`, and are no iterators.
_OWN_NEXT = re.compile(rb"(?i)cursor|lmdb|leveldb|tarfile")
_METHODS = {"next": "__next__", "__div__": "__truediv__", "__rdiv__": "__rtruediv__"}


def port_idioms(module: Module) -> None:
    kinds = Kinds(module)
    for opening in dict.fromkeys(_binary_openings(module)):
        _make_binary(module, opening)
    for call in module.find(ast.Call):
        _port_call(module, kinds, call)
    for kind in module.find(ast.ClassDef):
        _add_special_methods(module, kind)
    for comparison in module.find(ast.Compare):
        _port_empty_test(module, comparison)
        _port_built_in_test(module, comparison)
    for test in module.find(ast.If):
        _port_new_folder(module, test)


def _port_call(module: Module, kinds: Kinds, call: ast.Call) -> None:
    name, method = module.called(call), getattr(call.func, "attr", "")
    if name == "file" and "*" not in module.imports:
        module.replace(call.func, "open")
    elif name in ("pickle.load", "pickle.loads") and len(call.args) == 1 and not call.keywords:
        # Without it, the arrays in a pickle of Python 2 cannot be read.
        _add_argument(module, call, "encoding='latin1'")
    elif method == "put" and module.uses("lmdb") and call.args:
        if kinds.certain(key := call.args[0]) is str:
            before, after = ("(", ")") if isinstance(key, ast.BinOp) else ("", "")
            module.wrap(key, before, f"{after}.encode()")
    elif method == "next" and not (call.args or call.keywords or _OWN_NEXT.search(module.content)):
        module.wrap(call, "next(", "")
        dot = module.content.rindex(b".", 0, module.span(call.func)[1])
        module.replace_span(dot, module.span(call)[1], ")")


def _binary_openings(module: Module) -> Iterator[ast.Call]:
    """The calls of `open` whose files hold pickles or binary messages."""
    for call in module.find(ast.Call):
        name, file = module.called(call), None
        match call:
            case _ if name in ("pickle.load", "pickle.dump"):
                file = argument(call, int(name == "pickle.dump"), "file")
            case ast.Call(func=ast.Attribute(attr="ParseFromString"), args=[data]):
                match _latest(module, data):
                    case ast.Call(func=ast.Attribute(attr="read", value=file)):
                        pass
            case ast.Call(func=ast.Attribute(attr="write", value=owner), args=[data]):
                match _latest(module, data):
                    case ast.Call(func=ast.Attribute(attr="SerializeToString")):
                        file = owner
        opening = file and _latest(module, file)
        if isinstance(opening, ast.Call) and module.called(opening) in ("open", "file"):
            yield opening


def _latest(module: Module, node: ast.expr) -> ast.expr | None:
    """For a name, what the nearest line above has assigned to it."""
    if not isinstance(node, ast.Name):
        return node
    targets = (target for target in module.bindings(node) if isinstance(target, ast.Name))
    earlier = [target for target in targets if module.span(target) < module.span(node)]
    return module.assigned(max(earlier, key=module.span)) if earlier else None


def _make_binary(module: Module, opening: ast.Call) -> None:
    mode = argument(opening, 1, "mode")
    if mode is None and len(opening.args) == 1 and not isinstance(opening.args[0], ast.Starred):
        _add_argument(module, opening, "'rb'")
    elif isinstance(mode, ast.Constant) and isinstance(mode.value, str) and "b" not in mode.value:
        module.replace(mode, repr(re.sub("[tU]", "", mode.value) + "b"))


def _add_argument(module: Module, call: ast.Call, text: str) -> None:
    end = module.span(call)[1] - 1
    has_comma = b"," in re.sub(rb"#.*", b"", module.content[module.span(call.args[-1])[1] : end])
    module.replace_span(end, end, f"{'' if has_comma else ','} {text}")


def _add_special_methods(module: Module, kind: ast.ClassDef) -> None:
    methods = {node.name: node for node in kind.body if isinstance(node, ast.FunctionDef)}
    for old, new in _METHODS.items():
        if old in methods and new not in methods:
            module.add_after(methods[old], f"\n{module.indentation(methods[old])}{new} = {old}\n")


def _port_empty_test(module: Module, comparison: ast.Compare) -> None:
    """`boxes == []` was false for an array, and raises in today's NumPy."""
    numpy = next((name for name, full in module.imports.items() if full == "numpy"), None)
    match comparison:
        case ast.Compare(left=ast.Name(id=name), ops=[ast.Eq()], comparators=[ast.List(elts=[])]):
            if numpy and isinstance(module.parents[comparison], ast.If):
                module.wrap(comparison, f"not isinstance({name}, {numpy}.ndarray) and ", "")


def _port_built_in_test(module: Module, comparison: ast.Compare) -> None:
    """A slip such as `assert len > 0` went unnoticed: a function was above every number."""
    match comparison:
        case ast.Compare(
            left=ast.Name() as name,
            ops=[ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as order],
            comparators=[ast.Constant(value=int() | float())],
        ) if hasattr(builtins, module.full_name(name)):
            # Still a test of the name, because `from ... import *` may have given it a number.
            test = f"callable({name.id})"
            test = f"{test} or" if isinstance(order, ast.Gt | ast.GtE) else f"not {test} and"
            module.wrap(comparison, f"({test} ", ")")


def _port_new_folder(module: Module, test: ast.If) -> None:
    """Between the test for a folder and its making, another rank may make it."""
    match test:
        case ast.If(
            test=ast.UnaryOp(op=ast.Not(), operand=ast.Call(args=[path]) as question),
            body=[ast.Expr(value=ast.Call(args=[folder], keywords=[]) as making)],
        ) if (
            module.called(question) in ("os.path.exists", "os.path.isdir")
            and module.called(making) == "os.makedirs"
            and ast.dump(path) == ast.dump(folder)
        ):
            _add_argument(module, making, "exist_ok=True")
