"""The ways in which cuDNN can run one pass of a convolution, on channels-last arrays."""

import enum
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from mpicaffe.engines.cuda.cudnn import Attribute, Cudnn, Descriptor, Kind, Type, Values
from mpicaffe.engines.cuda.libraries import LibraryError
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import ConvolutionSpec

CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16 = 0, 1, 2, 9
CUDNN_CROSS_CORRELATION = 1
CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK, CUDNN_HEUR_MODE_A = 1, 2, 3

ALIGNMENT = 16  # bytes, of every array
_STORED = {
    "float32": CUDNN_DATA_FLOAT,
    "tf32": CUDNN_DATA_FLOAT,
    "float64": CUDNN_DATA_DOUBLE,
    "float16": CUDNN_DATA_HALF,
    "bfloat16": CUDNN_DATA_BFLOAT16,
}
_MOST_NOTES, _MOST_KNOBS = 16, 48
_SPARE_WORKSPACE = 1 << 30  # bytes, beyond a copy of the pass's arrays


class Note(enum.IntEnum):
    """CUDNN_NUMERICAL_NOTE_*"""

    TENSOR_CORE = 0
    DOWN_CONVERT_INPUTS = 1
    REDUCED_PRECISION_REDUCTION = 2
    FFT = 3
    NONDETERMINISTIC = 4
    WINOGRAD = 5


class Pass(enum.Enum):
    """cuDNN's words for its operation, attributes and arrays: two operands, then the result."""

    FORWARD = "FORWARD", "FORWARD", ("X", "W", "Y")
    INPUT = "BACKWARD_DATA", "BWD_DATA", ("W", "DY", "DX")
    WEIGHTS = "BACKWARD_FILTER", "BWD_FILTER", ("X", "DY", "DW")

    def __init__(self, operation: str, prefix: str, arrays: Sequence[str]) -> None:
        self.kind = Kind[f"OPERATION_CONVOLUTION_{operation}"]
        self.prefix, self.arrays = f"OPERATION_CONVOLUTION_{prefix}_", arrays
        self.roles = "".join(name[-1].lower() for name in arrays)  # x, w and y, in that order


class Session:
    """cuDNN on the current device."""

    def __init__(self, cupy: Any, precision: str) -> None:
        self.cupy, self.precision = cupy, precision
        self.library = Cudnn()
        self.handle = self.library.create("Create")

    def offers(self, spec: ConvolutionSpec, direction: Pass) -> Iterator["Offer"]:
        """Those that give the same bits in every run, in the order of cuDNN's heuristics."""
        operation = describe(self.library, spec, direction, self.precision)
        graph = self.make(
            Kind.OPERATIONGRAPH,
            OPERATIONGRAPH_HANDLE=(Type.HANDLE, self.handle),
            OPERATIONGRAPH_OPS=_child(operation),
        )
        unwanted = {Note.NONDETERMINISTIC, Note.DOWN_CONVERT_INPUTS}
        if self.precision == "float32":
            unwanted.add(Note.TENSOR_CORE)  # which would round to TF32
        if direction is (Pass.INPUT if spec.transposed else Pass.FORWARD):
            unwanted |= {Note.FFT, Note.WINOGRAD}  # their noise around 0 would open a ReLU
        # Without tensor cores, the better engines transpose their arrays in the workspace.
        itemsize = 8 if self.precision == "float64" else 2 if self.precision.endswith("16") else 4
        limit = itemsize * sum(map(math.prod, shapes_of(spec).values())) + _SPARE_WORKSPACE
        # For some wide dilations A has nothing, and the fallback nothing with tensor cores.
        for mode in (CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK):
            heuristics = self.make(
                Kind.ENGINEHEUR,
                ENGINEHEUR_OPERATION_GRAPH=_child(graph),
                ENGINEHEUR_MODE=(Type.HEUR_MODE, mode),
            )
            results = Attribute.ENGINEHEUR_RESULTS
            for config in heuristics.children(results, Kind.ENGINECFG, heuristics.count(results)):
                offer = Offer(self, heuristics, config, limit)
                if unwanted.isdisjoint(offer.notes):
                    yield offer

    def make(self, kind: Kind, **attributes: Values) -> Descriptor:
        return _make(self.library, kind, **attributes)


class Offer:
    """One of cuDNN's engines, with a setting of its knobs."""

    def __init__(
        self, session: Session, heuristics: Descriptor, config: Descriptor, workspace_limit: int
    ) -> None:
        self._session, self._config, self._workspace_limit = session, config, workspace_limit
        self._heuristics = heuristics  # keeps the graph alive
        (self._engine,) = config.children(Attribute.ENGINECFG_ENGINE, Kind.ENGINE)
        (self.number,) = self._engine.get(Attribute.ENGINE_GLOBAL_INDEX, Type.INT64)
        self.notes = self._engine.get(
            Attribute.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, _MOST_NOTES
        )
        self._plan: Descriptor | None = None
        self.workspace = 0  # bytes

    @cached_property
    def name(self) -> str:
        """As in cuDNN's own logs."""
        chosen = self._config.children(
            Attribute.ENGINECFG_KNOB_CHOICES, Kind.KNOB_CHOICE, _MOST_KNOBS
        )
        knobs = sorted(
            knob.get(Attribute.KNOB_CHOICE_KNOB_TYPE, Type.KNOB_TYPE)
            + knob.get(Attribute.KNOB_CHOICE_KNOB_VALUE, Type.INT64)
            for knob in chosen
        )
        return f"eng{self.number}" + "".join(f"_k{knob}={value}" for knob, value in knobs)

    def build(self) -> bool:
        """Whether it can run. The heuristics also list engines that turn out not to fit."""
        try:
            self._plan = self._plan or self._session.make(
                Kind.EXECUTION_PLAN,
                EXECUTION_PLAN_HANDLE=(Type.HANDLE, self._session.handle),
                EXECUTION_PLAN_ENGINE_CONFIG=_child(self._config),
            )
        except LibraryError:
            return False
        (self.workspace,) = self._plan.get(Attribute.EXECUTION_PLAN_WORKSPACE_SIZE, Type.INT64)
        return self.workspace <= self._workspace_limit

    def run(self, workspace: Any, arrays: Sequence[Any]) -> None:
        """`arrays` are the pass's operands and result."""
        session = self._session
        assert self._plan
        pointers = session.make(
            Kind.VARIANT_PACK,
            VARIANT_PACK_UNIQUE_IDS=(Type.INT64, *range(len(arrays))),
            VARIANT_PACK_DATA_POINTERS=(Type.VOID_PTR, *(array.data.ptr for array in arrays)),
            VARIANT_PACK_WORKSPACE=(Type.VOID_PTR, workspace.data.ptr),
        )
        stream = session.cupy.cuda.get_current_stream().ptr
        session.library.call("SetStream", session.handle, stream)
        session.library.call("BackendExecute", session.handle, self._plan.pointer, pointers.pointer)


def shapes_of(spec: ConvolutionSpec) -> dict[str, Shape]:
    return {"x": spec.input_shape, "w": spec.weight_shape, "y": spec.output_shape}


def describe(library: Cudnn, spec: ConvolutionSpec, direction: Pass, precision: str) -> Descriptor:
    """The pass as one of cuDNN's operations. This needs no device."""
    missing = max(0, 2 - len(spec.kernel))  # cuDNN has no convolution over one axis
    ones, zeros, is_double = (1,) * missing, (0,) * missing, precision == "float64"
    window = _make(
        library,
        Kind.CONVOLUTION,
        CONVOLUTION_COMP_TYPE=(Type.DATA_TYPE, _STORED["float64" if is_double else "float32"]),
        CONVOLUTION_CONV_MODE=(Type.CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION),
        CONVOLUTION_SPATIAL_DIMS=(Type.INT64, missing + len(spec.kernel)),
        CONVOLUTION_DILATIONS=(Type.INT64, *ones, *spec.dilation),
        CONVOLUTION_FILTER_STRIDES=(Type.INT64, *ones, *spec.stride),
        CONVOLUTION_PRE_PADDINGS=(Type.INT64, *zeros, *spec.pad),
        CONVOLUTION_POST_PADDINGS=(Type.INT64, *zeros, *spec.pad),
    )
    factor = Type.DOUBLE if is_double else Type.FLOAT
    parts = {"ALPHA": (factor, 1), "BETA": (factor, 0), "CONV_DESC": _child(window)}
    for number, (name, role) in enumerate(zip(direction.arrays, direction.roles, strict=True)):
        shape = shapes_of(spec)[role]
        parts[name] = _child(_tensor(library, number, (*shape[:2], *ones, *shape[2:]), precision))
    return _make(library, direction.kind, **{direction.prefix + k: v for k, v in parts.items()})


def _tensor(library: Cudnn, number: int, shape: Shape, precision: str) -> Descriptor:
    _, channels, *sizes = shape
    steps = [channels * math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]
    return _make(
        library,
        Kind.TENSOR,
        TENSOR_UNIQUE_ID=(Type.INT64, number),
        TENSOR_DATA_TYPE=(Type.DATA_TYPE, _STORED[precision]),
        TENSOR_BYTE_ALIGNMENT=(Type.INT64, ALIGNMENT),
        TENSOR_DIMENSIONS=(Type.INT64, *shape),
        TENSOR_STRIDES=(Type.INT64, steps[0], 1, *steps[1:]),
    )


def _make(library: Cudnn, kind: Kind, **attributes: Values) -> Descriptor:
    return Descriptor(library, kind, {Attribute[name]: each for name, each in attributes.items()})


def _child(descriptor: Descriptor) -> Values:
    return Type.BACKEND_DESCRIPTOR, descriptor
