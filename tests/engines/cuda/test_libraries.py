"""The engine, and its stand-in, against NVIDIA's real libraries. None of this needs a GPU."""

import ctypes
import importlib
import importlib.util
import inspect
import re
import subprocess
from pathlib import Path

import pytest

from mpicaffe.engines import GPU_PRECISIONS, devices
from mpicaffe.engines.cuda import cublas, cudnn, cudnn_plans, launcher
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.errors import UserError
from tests.support.fake_gpu import arrays, namespace, nccl, timeline
from tests.support.marks import needs_nvidia_libraries

pytestmark = needs_nvidia_libraries
FILES = sorted({signature.file for signature in launcher.signatures().values()})
# Each type of activation, with and without vectors. The second type varies in two files.
STORED = [("float", "float", 4), ("double", "double", 2), ("float", "bfloat16", 8)]
STORED += [("float", "float16", 8)]
OTHERS = {"pooling.cu": ["int"], "moving.cu": ["float", "double", "bfloat16", "float16"]}


@pytest.fixture(scope="module")
def cupy():
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def includes():
    roots = importlib.import_module("nvidia").__path__
    return [f"-I{folder}" for root in roots for folder in Path(root).glob("*/include")]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_and_keeps_its_vectors_in_registers(file, architecture, cupy):
    nvrtc = importlib.import_module("cupy.cuda").nvrtc
    names = {name for name, found in launcher.signatures().items() if found.file == file}
    for real, stored, widest in STORED:
        for other in ("unsigned char", *OTHERS.get(file, [])):
            for width in (1, widest):
                text = launcher.source(file, real, stored, other, width)
                program = nvrtc.createProgram(text, file, [], [])
                options = [f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v"]
                try:
                    nvrtc.compileProgram(program, [*options, *launcher.OPTIONS])
                finally:
                    print(log := nvrtc.getProgramLog(program))
                assert "warning" not in log
                # ptxas may spill a register or two to fit more blocks, but never a whole vector.
                assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) < 32
                assert set(re.findall(r"entry function '(\w+)'", log)) == names
                assert nvrtc.getCUBIN(program)
                if width > 1 and file in ("elementwise.cu", "batch_norm.cu", "pooling.cu"):
                    assert re.search(rb"ld\.global\.(v4\.\w32|v2\.\w64)", nvrtc.getPTX(program))
                nvrtc.destroyProgram(program)


def header_text(includes, name):
    (path,) = [path for flag in includes if (path := Path(flag[2:], name)).exists()]
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


@pytest.mark.parametrize(
    ("library", "headers"),
    [(cudnn.Cudnn, "cudnn_graph.h"), (cublas.Cublas, "cublas_api.h")],
)
def test_the_prototypes_are_those_of_the_headers(library, headers, includes):
    text = "".join(header_text(includes, name) for name in headers.split())
    library()  # finds every symbol

    def c_type(parameter):
        if re.search(r"\*|Handle_t|Descriptor_t |Stream_t", parameter):
            return ctypes.c_void_p
        if "long long" in parameter or "int64_t" in parameter:
            return ctypes.c_longlong
        return ctypes.c_size_t if "size_t" in parameter else ctypes.c_int

    for name, types in library.prototypes.items():
        declared = re.search(rf"WINAPI\s+{library.name}{name}\(([^)]*)\)", text)[1]
        assert list(map(c_type, declared.split(","))) == list(types), name


def test_constants_are_those_of_the_headers(includes):
    facts = [
        f"{name} == {value}"
        for module in (cudnn_plans, cublas)
        for name, value in vars(module).items()
        if re.match("CUDNN_|CUBLAS_|CUDA_", name)
    ]
    for listed in (cudnn.Kind, cudnn.Type, cudnn.Attribute, cudnn_plans.Note):
        facts += [f"{listed.__doc__.replace('*', each.name)} == {each.value}" for each in listed]
    # The enumerations alone: whole headers would need the compiler's own, which no wheel here has.
    headers = "library_types.h cublas_api.h cudnn_graph.h"
    text = "".join(header_text(includes, name) for name in headers.split())
    types = re.findall(r"typedef enum[\w\s]*\{[^}]*\}[\w\s]*;", text)
    source = re.sub(r"CUDNN_DEPRECATED\w*", "", "\n".join(types))
    source += "".join(f"\nstatic_assert({fact});" for fact in facts)
    assert len(facts) > 80
    subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=source.encode(), check=True)


@pytest.mark.parametrize("precision", GPU_PRECISIONS)
@pytest.mark.parametrize("direction", cudnn_plans.Pass)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_cudnn_accepts_each_pass(axes, direction, precision):
    sizes, *window = ((19, 17, 9), (3, 5, 1), (2, 1, 1), (0, 3, 1), (4, 2, 1))
    spec = ConvolutionSpec((2, 12, *sizes[:axes]), 8, 4, *(w[:axes] for w in window), bias=False)
    cudnn_plans.describe(cudnn.Cudnn(), spec, direction, precision)
    vars(spec)["output_shape"] = (*spec.output_shape[:-1], 100)
    with pytest.raises(LibraryError, match="CUDNN_STATUS_BAD_PARAM"):
        cudnn_plans.describe(cudnn.Cudnn(), spec, direction, precision)


def public(thing):
    return {name for name in vars(thing) if not name.startswith("_")}


def keywords(function):
    """CuPy's compiled functions have their signature in the first lines of their docstring."""
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return set(re.findall(r"(\w+)\s*[=,)]", function.__doc__.partition("\n\n")[0]))


def test_the_stand_in_has_nothing_that_cupy_lacks(cupy):
    for name, module in namespace.MODULES.items():
        own = {n for n in public(module) if module is not nccl or re.match("NCCL|Nccl|get_", n)}
        real = importlib.import_module(name)
        assert not [member for member in own if not hasattr(real, member)], name
    real_nccl = importlib.import_module("cupy.cuda.nccl")
    for name in ("NCCL_SUM", "NCCL_FLOAT32", "NCCL_FLOAT64", "available"):
        assert getattr(real_nccl, name) == getattr(nccl, name)
    for name in arrays.UFUNCS:
        assert isinstance(getattr(cupy, name), cupy.ufunc), name
    for owner, listed in ((cupy, arrays.FUNCTIONS), (cupy.ndarray, arrays.METHODS)):
        for name, allowed in listed.items():
            known = keywords(getattr(owner, name)) if allowed else set()
            assert "kwargs" in known or set(allowed.split()) <= known, name


def test_the_stand_ins_methods_take_cupys_arguments(cupy):
    pairs = [
        (arrays.ndarray, cupy.ndarray),
        (nccl.NcclCommunicator, importlib.import_module("cupy.cuda.nccl").NcclCommunicator),
        *((getattr(timeline, n), getattr(cupy.cuda, n)) for n in ("Stream", "Event", "Graph")),
        (timeline.MemoryPool, cupy.cuda.MemoryPool),
    ]
    for ours, real in pairs:
        for name in public(ours) - arrays.METHODS.keys():
            if callable(method := getattr(ours, name)):
                assert keywords(method) - {"self"} <= keywords(getattr(real, name)), (ours, name)
            assert hasattr(real, name), (ours, name)
    for ours, real in ((timeline.Stream, cupy.cuda.Stream), (timeline.Event, cupy.cuda.Event)):
        assert keywords(ours) <= keywords(real.__init__)
    assert keywords(arrays.asarray) <= keywords(cupy.asarray)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a driver")
def test_the_real_cupy_without_a_driver_is_explained():
    with pytest.raises(UserError, match="no NVIDIA driver is loaded"):
        devices.set_device(0)
    assert devices.find_device() == -1
