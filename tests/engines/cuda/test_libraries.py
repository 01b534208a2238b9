"""The engine, and its stand-in, against NVIDIA's real libraries. None of this needs a GPU."""

import ctypes
import importlib
import importlib.util
import inspect
import os
import re
import subprocess
from pathlib import Path

import pytest

from mpicaffe.engines import devices
from mpicaffe.engines.cuda import cublas, cudnn, launcher
from mpicaffe.engines.cuda.libraries import LibraryError, open_library
from mpicaffe.engines.operations import ConvolutionSpec
from mpicaffe.errors import UserError
from tests.support.fake_gpu import arrays, namespace, nccl, timeline

pytestmark = pytest.mark.skipif(
    not (os.environ.get("REQUIRE_NVIDIA_LIBRARIES") or importlib.util.find_spec("cupy")),
    reason="needs CuPy and NVIDIA's wheels: .ci/gpu installs them, and runs these tests",
)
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
                if width > 1 and file in ("elementwise.cu", "channels.cu", "pooling.cu"):
                    assert re.search(rb"ld\.global\.(v4\.\w32|v2\.\w64)", nvrtc.getPTX(program))
                nvrtc.destroyProgram(program)


def header_text(includes, name):
    (path,) = [path for flag in includes if (path := Path(flag[2:], name)).exists()]
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)


@pytest.mark.parametrize(
    ("library", "headers"),
    [(cudnn.Cudnn, "cudnn_graph.h cudnn_ops.h cudnn_cnn.h"), (cublas.Cublas, "cublas_api.h")],
)
def test_the_prototypes_are_those_of_the_headers(library, headers, includes):
    text = "".join(header_text(includes, name) for name in headers.split())
    library()  # finds every symbol

    def c_type(parameter):
        if re.search(r"\*|Handle_t|Descriptor_t|Stream_t", parameter):
            return ctypes.c_void_p
        if "long long" in parameter:
            return ctypes.c_longlong
        return ctypes.c_size_t if "size_t" in parameter else ctypes.c_int

    for name, types in library.prototypes.items():
        declared = re.search(rf"WINAPI\s+{library.name}{name}\(([^)]*)\)", text)[1]
        assert list(map(c_type, declared.split(","))) == list(types), name


def test_cudnn_takes_each_passs_tensors_in_our_order(includes):
    text = header_text(includes, "cudnn_cnn.h")
    for direction in cudnn.Pass:
        first, second, result = direction.roles
        for name in ("Convolution{}", "GetConvolution{}WorkspaceSize"):
            declared = re.search(rf"cudnn{name.format(direction.word)}\(([^)]*)\)", text)[1]
            found = re.findall(r"Descriptor_t d?(\w+)Desc", declared.replace("gradDesc", "wDesc"))
            assert found == [first, second, "conv", result]


def test_constants_and_structures_are_those_of_the_headers(includes):
    facts = [
        f"{name} == {value}"
        for module in (cudnn, cublas)
        for name, value in vars(module).items()
        if re.match("CUDNN_|CUBLAS_|CUDA_", name)
    ]
    for word in ("Fwd", "BwdData", "BwdFilter"):
        structure = f"cudnnConvolution{word}AlgoPerf_t"
        facts.append(f"sizeof({structure}) == {ctypes.sizeof(cudnn.Candidate)}")
        for field, _ in cudnn.Candidate._fields_:
            offset = getattr(cudnn.Candidate, field).offset
            facts.append(f"offsetof({structure}, {field}) == {offset}")
    # The enumerations alone: whole headers would need the compiler's own, which no wheel here has.
    headers = "library_types.h cublas_api.h cudnn_graph.h cudnn_ops.h cudnn_cnn.h"
    text = "".join(header_text(includes, name) for name in headers.split())
    types = re.findall(r"typedef (?:enum|struct cudnn\w+PerfStruct)[\w\s]*\{[^}]*\}[\w\s]*;", text)
    source = "#include <stddef.h>\n" + re.sub(r"CUDNN_DEPRECATED\w*", "", "\n".join(types))
    source += "".join(f"\nstatic_assert({fact});" for fact in facts)
    assert len(facts) > 40
    subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=source.encode(), check=True)


@pytest.mark.parametrize(
    ("precision", "stored", "summed", "math"),
    [
        ("float32", 0, 0, 3),
        ("tf32", 0, 0, 0),
        ("float64", 1, 1, 0),
        ("float16", 2, 0, 1),
        ("bfloat16", 9, 0, 1),
    ],
)
def test_cudnn_reads_our_descriptors_as_they_are_meant(precision, stored, summed, math):
    spec = ConvolutionSpec((2, 12, 19, 17), 8, 4, (3, 5), (2, 1), (0, 3), (4, 2), bias=False)
    made, library = cudnn.Descriptors(cudnn.Cudnn(), spec, precision), open_library("cudnn")

    def read(what, descriptor, count):
        values = [ctypes.c_int() for _ in range(count)]
        assert not getattr(library, f"cudnnGet{what}")(descriptor, *map(ctypes.byref, values))
        return tuple(value.value for value in values)

    for tensor, (n, c, h, w) in ((made.x, spec.input_shape), (made.y, (2, 8, 6, 15))):
        assert read("Tensor4dDescriptor", tensor, 9) == (stored, n, c, h, w, h * w * c, 1, w * c, c)
    assert read("Filter4dDescriptor", made.w, 6) == (stored, 1, 8, 3, 3, 5)
    assert read("Convolution2dDescriptor", made.convolution, 8) == (0, 3, 2, 1, 4, 2, 1, summed)
    assert read("ConvolutionGroupCount", made.convolution, 1) == (4,)
    assert read("ConvolutionMathType", made.convolution, 1) == (math,)


def test_cudnns_refusals_are_explained():
    spec = ConvolutionSpec((1, 1, 4, 4), 1, 1, (3, 3), (1, 1), (-1, 0), (1, 1), bias=False)
    with pytest.raises(LibraryError, match="CUDNN_STATUS_BAD_PARAM"):
        cudnn.Descriptors(cudnn.Cudnn(), spec, "float32")


def test_a_pathfinder_that_does_not_know_cudnn_is_named(monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.__version__", "1.6.0")
    assert open_library("cublas")
    with pytest.raises(LibraryError, match=r"cuda-pathfinder 1\.6\.0 is too old .* pip install"):
        open_library("cudnn")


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
    runtime = Path(importlib.import_module("cupy_backends.cuda.api.runtime").__file__).read_bytes()
    assert not [
        key
        for key in namespace.MODULES["cupy.cuda.runtime"].getDeviceProperties(0)
        if key.encode() not in runtime
    ]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a driver")
def test_the_real_cupy_without_a_driver_is_explained():
    with pytest.raises(UserError, match="no NVIDIA driver is loaded"):
        devices.set_device(0)
    assert devices.find_device() == -1
