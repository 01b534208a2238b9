"""What is likely to fail in a ported file, and has no safe rule."""

import ast
import importlib
from collections.abc import Iterator
from pathlib import Path

from mpicaffe.tools.python2.arithmetic import can_repeat, doubtful_divisions
from mpicaffe.tools.python2.cuda import cuda_extensions
from mpicaffe.tools.python2.imports import sibling_imports
from mpicaffe.tools.python2.kinds import Kinds
from mpicaffe.tools.python2.leaks import leaks
from mpicaffe.tools.python2.module import Module, argument

Leftover = tuple[int, str]  # a line, and what is wrong in it

# What these lack is found by asking them.
_ASKED = ("collections", "cv2", "itertools", "numpy", "os", "string", "sys", "time", "urllib")
_SUBMODULES = ("collections.abc", "urllib.error", "urllib.parse", "urllib.request")
_GONE = {
    **dict.fromkeys(("buffer", "cmp", "coerce"), "Python 3 has no such function"),
    **{
        f"scipy.misc.{name}": "SciPy has dropped it; use OpenCV or Pillow"
        for name in ("imread", "imresize", "imrotate", "imsave", "imshow", "toimage")
    },
}
_GONE_MODULES = ("cv", "exceptions", "imp", "md5", "new", "sets", "sha", "sklearn.cross_validation")
_CALLED_BY_PORTING = ("float", "int", "list", "next", "open", "range", "str")
_NEEDS_NVCC = (
    "this extension needs CUDA's nvcc; without one, leave it out, with the search for nvcc and the "
    "imports of the extension"
)
_BYTE_CODECS = ("base64", "hex", "string_escape", "zlib")


def leftovers(module: Module) -> Iterator[Leftover]:
    """Those of a file for any version of Python."""
    for node in module.find(ast.expr):
        if (problem := _missing(module, node)) and not module.is_guarded(node):
            yield node.lineno, problem
    for alias in module.find(ast.alias):
        name = getattr(module.parents[alias], "module", alias.name)
        is_relative = getattr(module.parents[alias], "level", 0)
        if name in _GONE_MODULES and not is_relative and not module.is_guarded(alias):
            yield alias.lineno, f"the module {name} no longer exists"
    for extension in cuda_extensions(module):
        yield extension.lineno, _NEEDS_NVCC


def leftovers_of_2(module: Module, path: Path) -> Iterator[Leftover]:
    """Those of a file that has just been ported from Python 2."""
    kinds = Kinds(module)
    for division in doubtful_divisions(module):
        if isinstance(division, ast.AugAssign) and not can_repeat(division.target):
            yield division.lineno, "if both sides are integers, this /= must become //="
    for use, _ in leaks(module):
        yield use.lineno, f"{use.id} is not visible outside its list comprehension"
    for statement in sibling_imports(module, path):
        yield statement.lineno, "in a package, this import of a neighbour must be made relative"
    for node in module.find(ast.AST):
        if problem := _changed(module, kinds, node):
            yield getattr(node, "lineno", 1), problem


def _missing(module: Module, node: ast.expr) -> str | None:
    if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return None
    name = module.full_name(node)
    package, _, member = name.partition(".")
    if name in _GONE and "*" not in module.imports:
        return f"{name}: {_GONE[name]}"
    if package in _ASKED and member.isidentifier() and name not in _SUBMODULES:
        library = importlib.import_module(package)
        return None if member in dir(library) else f"the installed {package} has no {member}"
    return None


def _changed(module: Module, kinds: Kinds, node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name="__cmp__" | "__getslice__" | "__setslice__" | "__idiv__"):
            return f"Python 3 never calls {node.name}"
        case ast.Attribute(attr="message", value=ast.Name() as owner):
            if any(isinstance(binding, ast.ExceptHandler) for binding in module.bindings(owner)):
                return "an exception has no message; use str()"
        case ast.Subscript(slice=ast.Tuple(elts=indices)):
            if any(kinds.may_be_float(index) for index in indices) and not module.uses("pandas"):
                return "an index may be a float, which NumPy refuses"
        case ast.Call():
            return _changed_call(module, kinds, node)
    return None


def _changed_call(module: Module, kinds: Kinds, call: ast.Call) -> str | None:
    name, method = module.called(call), getattr(call.func, "attr", "")
    keywords = {keyword.arg for keyword in call.keywords}
    first = call.args[0] if call.args else None
    if isinstance(call.func, ast.Name) and call.func.id in _CALLED_BY_PORTING:
        if any(isinstance(binding, ast.Name | ast.arg) for binding in module.bindings(call.func)):
            return f"a variable hides the built-in {call.func.id}; rename it"
    elif name == "sorted" or method == "sort":
        is_plain = name == "sorted" or not name
        if "cmp" in keywords or (is_plain and any(isinstance(a, ast.Lambda) for a in call.args)):
            return "sorting takes no comparison; use key=functools.cmp_to_key(...)"
    elif name == "subprocess.check_output" and "universal_newlines" not in keywords:
        return "the output is bytes; add text=True if it is used as text"
    elif name == "io.StringIO" and first and kinds.certain(first) is not str:
        return "if this holds bytes, such as an image, it must be io.BytesIO"
    elif method in ("encode", "decode") and getattr(first, "value", None) in _BYTE_CODECS:
        return "this codec is only to be had through codecs.encode or codecs.decode"
    elif method == "next" and not call.args and "cursor" not in ast.unparse(call).lower():
        return "if this is an iterator, call next() on it instead"
    elif method == "write" and kinds.certain(first) is str and _is_binary(module, call.func):
        return "text is written to a file that is open for bytes"
    return None


def _is_binary(module: Module, method: ast.expr) -> bool:
    file = getattr(method, "value", None)
    openings = map(module.assigned, module.bindings(file)) if isinstance(file, ast.Name) else ()
    modes = [argument(call, 1, "mode") if isinstance(call, ast.Call) else None for call in openings]
    return bool(modes) and all("b" in str(getattr(mode, "value", "")) for mode in modes)
