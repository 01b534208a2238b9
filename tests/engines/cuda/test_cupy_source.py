"""The stand-in against the source of CuPy's compiled parts, which no call reaches without a GPU."""

import ast
import inspect
import os
import re
import tarfile

import pytest

from tests.support.fake_gpu import namespace, nccl

pytestmark = pytest.mark.skipif(
    "CUPY_SOURCE" not in os.environ, reason="needs CuPy's source: .ci/gpu fetches it"
)
RUNTIME = namespace.MODULES["cupy.cuda.runtime"]


def source(path):
    with tarfile.open(os.environ["CUPY_SOURCE"]) as archive:
        member = next(member for member in archive if member.name.endswith(path))
        return archive.extractfile(member).read().decode()


def property_names(cuda_version):
    """Those that getDeviceProperties sets in a build for NVIDIA's GPUs."""
    text = source("cuda/api/runtime.pyx")
    body = re.search(r"^cpdef getDeviceProperties\(.*?\n(.*?)^\S", text, re.M | re.S)[1]
    body = re.sub(r"cdef \w+ |&|<\w+>", "", body)  # what is left of Cython is in capitals
    body = re.sub(r"\b(IF|ELIF|ELSE)\b", lambda word: word[0].lower(), body)
    build = {"CUPY_CUDA_VERSION": cuda_version, "CUPY_HIP_VERSION": 0, "CUPY_USE_CUDA_PYTHON": 0}

    def names(statements):
        for statement in statements:
            if isinstance(statement, ast.If):
                holds = eval(ast.unparse(statement.test), {"__builtins__": {}}, build)
                yield from names(statement.body if holds else statement.orelse)
            elif (line := ast.unparse(statement)).startswith("properties"):
                yield from re.findall(r"'(\w+)'[]:]", line)

    return set(names(ast.parse(f"def function():\n{body}").body[0].body))


@pytest.mark.parametrize("cuda_version", [12000, 13000])
def test_the_device_has_only_properties_that_cupy_gives(cuda_version):
    given = property_names(cuda_version)
    assert "memPitch" not in given  # it is in the source, but only for HIP
    assert RUNTIME.getDeviceProperties(0).keys() <= given


@pytest.mark.parametrize(
    ("owner", "path"),
    [(RUNTIME, "cuda/api/runtime.pyx"), (nccl.NcclCommunicator, "cuda/libs/nccl.pyx")],
    ids=["runtime", "nccl"],
)
def test_functions_take_cupys_parameters_in_its_order(owner, path):
    text = source(path)
    for name, function in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_"):
            declared = re.search(rf"^ *c?p?def (?:\w+ )?{name}\(([^)]*)\)", text, re.M)[1]
            expected = re.findall(r"(\w+)\s*(?:,|$)", declared)
            assert list(inspect.signature(function).parameters) == expected, name
