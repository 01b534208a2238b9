"""Calls that today's libraries lack. Each is replaced by its equal, under either Python."""

import ast

from mpicaffe.tools.python2.module import Module, argument

_BUILT_IN_TYPES = {
    "numpy.complex": ("complex", "complex128"),
    "numpy.float": ("float", "float64"),
    "numpy.int": ("int", "int_"),
    "numpy.object": ("object", "object_"),
    "numpy.str": ("str", "str_"),
}
_RENAMED = {
    **{f"numpy.{old}": "inf" for old in ("Inf", "Infinity", "PINF", "infty")},
    **{f"numpy.{old}": "nan" for old in ("NAN", "NaN")},
    "numpy.alltrue": "all",
    "numpy.bool8": "bool_",
    "numpy.complex_": "complex128",
    "numpy.cumproduct": "cumprod",
    "numpy.float_": "float64",
    "numpy.int0": "intp",
    "numpy.mat": "asmatrix",
    "numpy.product": "prod",
    "numpy.round_": "round",
    "numpy.row_stack": "vstack",
    "numpy.sometrue": "any",
    "numpy.string_": "bytes_",
    "numpy.trapz": "trapezoid",
    "numpy.unicode_": "str_",
    "cv2.CV_AA": "LINE_AA",
    "cv2.CV_LOAD_IMAGE_COLOR": "IMREAD_COLOR",
    "cv2.CV_LOAD_IMAGE_GRAYSCALE": "IMREAD_GRAYSCALE",
    "cv2.CV_LOAD_IMAGE_UNCHANGED": "IMREAD_UNCHANGED",
    "PIL.Image.ANTIALIAS": "LANCZOS",
    **{f"string.{name}": f"ascii_{name}" for name in ("letters", "lowercase", "uppercase")},
    "time.clock": "process_time",
}
# Old versions of pycaffe and protobuf imported these by the way.
_SUBMODULES = ("PIL.Image", "google.protobuf.text_format")


def port_libraries(module: Module) -> None:
    for node in module.find(ast.Attribute):
        name = module.full_name(node) if isinstance(node.ctx, ast.Load) else ""
        if name in _BUILT_IN_TYPES:
            built_in, of_numpy = _BUILT_IN_TYPES[name]
            if built_in in module.own_names:
                module.rename_attribute(node, of_numpy)
            else:
                module.replace(node, built_in)
        elif name in _RENAMED and not module.is_guarded(node):
            module.rename_attribute(node, _RENAMED[name])
    for call in module.find(ast.Call):
        if isinstance(call.func, ast.Attribute):
            _port_call(module, call, call.func)
    for name in _SUBMODULES:
        _import_submodule(module, name)


def _port_call(module: Module, call: ast.Call, function: ast.Attribute) -> None:
    name = module.called(call)
    if name in ("yaml.load", "yaml.load_all") and len(call.args) + len(call.keywords) == 1:
        module.rename_attribute(function, f"full_{function.attr}")
    elif name == "numpy.fromstring" and not argument(call, 3, "sep"):
        module.rename_attribute(function, "frombuffer")
        module.wrap(call, "", ".copy()")  # which can be written to
    elif function.attr == "tostring" and not call.args and "tostring" not in module.own_names:
        module.rename_attribute(function, "tobytes")


def _import_submodule(module: Module, name: str) -> None:
    if not any(module.full_name(node) == name for node in module.find(ast.Attribute)):
        return
    aliases = [alias.name for alias in module.find(ast.alias)]
    if name in (*aliases, *module.imports.values()):
        return
    package = name.rpartition(".")[0]
    for alias in module.find(ast.alias):
        statement = module.parents[alias]
        if alias.name in (package, package.rpartition(".")[2]) and isinstance(statement, ast.stmt):
            indent = module.indentation(statement)
            if indent is not None:
                module.add_after(statement, f"{indent}import {name}\n")
