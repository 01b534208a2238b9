"""Letting a project be built and run without CUDA's compiler.

Faster R-CNN's `lib`, which many projects have copied, has its NMS both for a GPU and for a CPU,
but insists on building and importing both.
"""

import ast
from collections.abc import Iterator

from mpicaffe.tools.python2.module import Module, argument

_WITHOUT_NVCC = """\
try:
    {statement}
except OSError as error:
    print('Extensions with .cu files are left out: %s' % error)
    {name} = None"""
_WITHOUT_EXTENSION = """\
try:
    {statement}
except ModuleNotFoundError:  # it has not been built
    def {on_gpu}(*args, device_id=0, **options):
        return {on_cpu}(*args, **options)"""


def port_cuda(module: Module) -> None:
    searches = {}
    for extension in cuda_extensions(module):
        if found := _search_for_nvcc(module, extension):
            name, searches[name] = found
            module.wrap(extension, "*([", f"] if {name} else [])")
    for name, search in searches.items():
        module.replace(search, _WITHOUT_NVCC.format(statement=module.text_of(search), name=name))
    for statement in module.tree.body:
        match statement:
            case ast.ImportFrom(names=[ast.alias(name=on_gpu, asname=None)]):
                on_cpu, text = on_gpu.replace("gpu", "cpu"), module.text_of(statement)
                if _are_twins(module, on_gpu, on_cpu) and module.indentation(statement) == "":
                    fallback = _WITHOUT_EXTENSION.format(
                        statement=text, on_gpu=on_gpu, on_cpu=on_cpu
                    )
                    module.replace(statement, fallback)


def cuda_extensions(module: Module) -> Iterator[ast.Call]:
    """Those that are built whether or not there is a compiler for them."""
    for call in module.find(ast.Call):
        sources = argument(call, 1, "sources")
        if (
            module.called(call).endswith("Extension")
            and sources
            and ".cu'" in ast.unparse(sources)
            and not any(isinstance(outer, ast.If | ast.IfExp) for outer in module.ancestors(call))
        ):
            yield call


def _search_for_nvcc(module: Module, extension: ast.Call) -> tuple[str, ast.Assign] | None:
    """The `CUDA = locate_cuda()` whose result a listed extension uses, and that variable."""
    if not isinstance(module.parents[extension], ast.List):
        return None
    used = {node.id for node in ast.walk(extension) if isinstance(node, ast.Name)}
    finders = {f.name for f in module.find(ast.FunctionDef) if "'nvcc'" in ast.unparse(f)}
    for statement in module.tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Name(id=finder))):
                if name in used and finder in finders and module.indentation(statement) == "":
                    return name, statement
    return None


def _are_twins(module: Module, on_gpu: str, on_cpu: str) -> bool:
    """Whether the file calls both with the same arguments, but for the GPU's number."""
    gpu_calls, cpu_calls = (
        {
            (*map(ast.unparse, call.args), *(k.arg for k in call.keywords if k.arg != "device_id"))
            for call in module.find(ast.Call)
            if isinstance(call.func, ast.Name) and call.func.id == name
        }
        for name in (on_gpu, on_cpu)
    )
    is_imported = on_cpu != on_gpu and on_cpu in module.imports
    return is_imported and bool(gpu_calls) and gpu_calls == cpu_calls
