"""cuDNN's graph API, for convolutions.

`machine.cudnn_quirk` makes it misbehave: its first two engines are "wrong", it offers "nothing"
usable, it "fails" to run, or it "spoils capture".
"""

import ctypes
import itertools
import string
from types import SimpleNamespace

import numpy as np

from mpicaffe.engines.cuda.cudnn import C_TYPES, Attribute, Kind, Type
from mpicaffe.engines.cuda.cudnn_plans import Note, Pass
from tests.support.fake_gpu.arrays import at_address
from tests.support.fake_gpu.handles import Operand, create, objects, setter
from tests.support.fake_gpu.timeline import machine, stream_at

_NOT_SUPPORTED = 3000
_KINDS = {0: "float32", 1: "float64", 2: "float16", 9: "bfloat16"}


def _engine(notes=(), workspace=0, milliseconds=3.0, mode=3):
    return SimpleNamespace(**locals())


ENGINES = {  # in the heuristics' order
    0: _engine([Note.NONDETERMINISTIC], milliseconds=0.1),
    2: _engine(workspace=None),  # no plan can be made of it
    4: _engine(workspace=1 << 33),
    7: _engine([Note.TENSOR_CORE], milliseconds=2.5),
    5: _engine([Note.WINOGRAD], workspace=1000),
    1: _engine(milliseconds=2),
    9: _engine(milliseconds=1, mode=2),
}


def _create(kind, address):
    create(address, kind=Kind(kind), attributes={}, is_final=False)


def _elements(type_, count, address):
    return (C_TYPES.get(type_, ctypes.c_int) * count).from_address(address)


def _set(handle, attribute, type_, count, address):
    descriptor, values = objects[handle], _elements(type_, count, address)[:]
    assert not descriptor.is_final
    if type_ == Type.BACKEND_DESCRIPTOR:
        values = [objects[each] for each in values]
        assert all(each.is_final for each in values)
    descriptor.attributes[Attribute(attribute).name] = values


def _get(handle, attribute, type_, room, count, address):
    assert objects[handle].is_final
    values = objects[handle].attributes[Attribute(attribute).name]
    ctypes.c_int64.from_address(count).value = min(len(values), room) if room else len(values)
    for index, value in enumerate(values[:room]):
        slots = _elements(type_, room, address)
        if type_ == Type.BACKEND_DESCRIPTOR:
            assert objects[slots[index]].kind == value.kind
            vars(objects[slots[index]]).update(vars(value))
        else:
            slots[index] = value


def _made(kind, **attributes):
    return SimpleNamespace(kind=kind, attributes=attributes, is_final=True)


def _config(number, graph):
    notes = ENGINES[number].notes
    engine = _made(Kind.ENGINE, ENGINE_GLOBAL_INDEX=[number], ENGINE_NUMERICAL_NOTE=notes)
    knob = _made(Kind.KNOB_CHOICE, KNOB_CHOICE_KNOB_TYPE=[2], KNOB_CHOICE_KNOB_VALUE=[number + 1])
    made = _made(Kind.ENGINECFG, ENGINECFG_ENGINE=[engine], ENGINECFG_KNOB_CHOICES=[knob])
    made.number, (made.operation,) = number, graph.attributes["OPERATIONGRAPH_OPS"]
    return made


def _finalize(handle):
    descriptor = objects[handle]
    found = descriptor.attributes
    if descriptor.kind == Kind.ENGINEHEUR:
        (graph,), (mode,) = found["ENGINEHEUR_OPERATION_GRAPH"], found["ENGINEHEUR_MODE"]
        numbers = list(ENGINES)[: 3 if machine.cudnn_quirk == "nothing" else None]
        found["ENGINEHEUR_RESULTS"] = [
            _config(number, graph) for number in numbers if ENGINES[number].mode == mode
        ]
    elif descriptor.kind == Kind.EXECUTION_PLAN:
        workspace = ENGINES[found["EXECUTION_PLAN_ENGINE_CONFIG"][0].number].workspace
        if workspace is None:
            return _NOT_SUPPORTED
        found["EXECUTION_PLAN_WORKSPACE_SIZE"] = [workspace]
    descriptor.is_final = True
    return 0


def _execute(handle, plan, pack):
    stream, quirk = stream_at(objects[handle].stream), machine.cudnn_quirk
    if quirk == "fails" or (quirk == "spoils capture" and stream.is_capturing()):
        stream._spoiled = True
        return _NOT_SUPPORTED
    (config,), pack = objects[plan].attributes["EXECUTION_PLAN_ENGINE_CONFIG"], objects[pack]
    direction = next(each for each in Pass if each.kind == config.operation.kind)
    parts = {k.removeprefix(direction.prefix): v for k, (v,) in config.operation.attributes.items()}
    assert (parts["ALPHA"], parts["BETA"]) == (1, 0)
    ids, pointers, (work,) = pack.attributes.values()
    a, b, out = operands = [
        _tensor(parts[name].attributes, dict(zip(ids, pointers, strict=True)))
        for name in direction.arrays
    ]
    window, engine = parts["CONV_DESC"].attributes, ENGINES[config.number]
    assert a.kind == b.kind == out.kind
    assert window["CONVOLUTION_COMP_TYPE"] == [a.kind == "float64"]
    shapes = {role: each.array.shape for role, each in zip(direction.roles, operands, strict=True)}
    tf32 = a.kind == "float32" and Note.TENSOR_CORE in engine.notes
    left, right, write = a.reader(tf32), b.reader(tf32), out.writer()
    error = 0.5 if quirk == "wrong" and config.number in (7, 5) else 1
    machine.milliseconds += engine.milliseconds
    machine.cudnn_engines.append(config.number)
    stream._submit(
        lambda: write(error * _convolve(direction.roles, window, shapes, left(), right())),
        [a.array, b.array],
        [
            out.array,
            *([at_address(work, (engine.workspace,), (1,), "u1")] if engine.workspace else []),
        ],
    )
    return 0


def _tensor(found, pointers):
    address, shape = pointers[found["TENSOR_UNIQUE_ID"][0]], found["TENSOR_DIMENSIONS"]
    assert address % found["TENSOR_BYTE_ALIGNMENT"][0] == 0 and len(shape) in (4, 5)
    return Operand(_KINDS[found["TENSOR_DATA_TYPE"][0]], address, shape, found["TENSOR_STRIDES"])


def _convolve(roles, window, shapes, first, second):
    """Returns the one of x, w and y that `roles` names last."""
    given = dict(zip(roles, (first, second), strict=False))
    pads, strides, gaps = (
        window[f"CONVOLUTION_{name}"] for name in ("PRE_PADDINGS", "FILTER_STRIDES", "DILATIONS")
    )
    assert pads == window["CONVOLUTION_POST_PADDINGS"] and window["CONVOLUTION_CONV_MODE"] == [1]
    (n, channels, *sizes), (_, each, *kernel) = shapes["x"], shapes["w"]
    groups, axes = channels // each, len(sizes)
    x = np.zeros((n, channels, *(size + 2 * pad for size, pad in zip(sizes, pads, strict=True))))
    inner = x[(..., *(slice(pad, pad + size) for size, pad in zip(sizes, pads, strict=True)))]
    inner[...] = given.get("x", 0)
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(
        x.reshape(n, groups, -1, *x.shape[2:]), reach, range(3, 3 + axes), writeable=True
    )[(..., *(slice(None, None, step) for step in (*strides, *gaps)))]
    assert windows.shape[3 : 3 + axes] == shapes["y"][2:]
    w = given["w"].reshape(groups, -1, *shapes["w"][1:]) if "w" in given else None
    y = given["y"].reshape(n, groups, -1, *shapes["y"][2:]) if "y" in given else None
    at, tap = string.ascii_uppercase[:axes], string.ascii_uppercase[-axes:]
    of_x, of_w, of_y = f"ngc{at}{tap}", f"gkc{tap}", f"ngk{at}"
    if y is None:
        return np.einsum(f"{of_x},{of_w}->{of_y}", windows, w, optimize=True).reshape(shapes["y"])
    if w is None:
        return np.einsum(f"{of_x},{of_y}->{of_w}", windows, y, optimize=True).reshape(shapes["w"])
    shares = np.einsum(f"{of_y},{of_w}->{of_x}", y, w, optimize=True)
    for position in itertools.product(*map(range, kernel)):
        windows[(..., *position)] += shares[(..., *position)]
    return inner


def _destroy(handle):
    del objects[handle]


FUNCTIONS = {
    "GetErrorString": lambda status: b"CUDNN_STATUS_NOT_SUPPORTED",
    "Create": create,
    "SetStream": setter("stream"),
    "BackendCreateDescriptor": _create,
    "BackendDestroyDescriptor": _destroy,
    "BackendSetAttribute": _set,
    "BackendGetAttribute": _get,
    "BackendFinalize": _finalize,
    "BackendExecute": _execute,
}
