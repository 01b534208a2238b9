"""What import_onnx refuses, and what it leaves alone when it does."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from mpicaffe.errors import UserError
from tests.support.onnx_graphs import FILES, Model, compare, import_onnx
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
EXTERNAL = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}


def refused(cause, *flags):
    before = sorted(os.listdir())
    with pytest.raises(UserError, match=f"^model.onnx: .*{re.escape(cause)}"):
        import_onnx(*flags)
    assert sorted(os.listdir()) == before


def small(shape=("batch", 4, 8, 8), opset=18):
    model = Model(shape, opset)
    model.Relu(model.conv("x", 4, 2, 3, bias=True))
    return model


def doubling(m):
    constant = m.stored(np.ones(100))
    for _ in range(40):
        constant = m.Concat(constant, constant, axis=0)
    return m.Add("x", m.Gather(constant, 0))


REFUSALS = {
    "its input 1 must be a constant": lambda m: m.Conv("x", "x"),
    "its input 1 is a constant": lambda m: m.Max("x", 0.0),
    "dilations are not": lambda m: m.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 2]),
    "strides must be positive": lambda m: m.MaxPool("x", kernel_shape=[2, 2], strides=[0, 0]),
    "only a constant can pad": lambda m: m.Pad("x", [0, 0, 1, 1] * 2, mode="reflect"),
    "can only add rows": lambda m: m.Pad("x", [0, 1, 0, 0] * 2),
    "not the axes [1]": lambda m: m.ReduceMean("x", [1]),
    "output_padding": lambda m: m.ConvTranspose(
        "x", m.normal(4, 1, 3, 3), strides=[2, 2], output_padding=[1, 1]
    ),
    "the batch as its first axis": lambda m: m.Reshape("x", [-1, 64]),
    "broadcasting 2x4x8x8 and 2x1x8x8": lambda m: m.Mul("x", m.conv("x", 4, 1)),
    "differs between the samples": lambda m: m.Add("x", m.normal(2, 1, 1, 1)),
    "division by a constant": lambda m: m.Div("x", "x"),
    "divide by zero": lambda m: m.Div("x", 0.0),
    "must be floating-point": lambda m: m.Cast("x", to=7),
    "No schema registered for 'Swish'": lambda m: m.Swish("x"),
    "is not valid ONNX": lambda m: m.Relu("x", leak=1),
    'reads "y", which nothing': lambda m: m.Add("x", "y"),
    "is an input, unchanged": lambda m: m.Identity("x"),
    "is a constant": lambda m: m.Shape("x"),
    "Exp of constants": lambda m: m.Add("x", m.Exp(1.0)),
    "its kernel": lambda m: m.AveragePool("x", kernel_shape=[2, 2], pads=[2] * 4),
    "holds up to 2**31": lambda m: m.Add("x", m.ConstantOfShape([10**6, 10**6])),
    "far larger than the file": lambda m: m.Add("x", m.ConstantOfShape([10**9])),
    "computes constants": doubling,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_form_that_is_not_covered(cause):
    model = Model()
    REFUSALS[cause](model)
    model.save()
    refused(cause)


def test_one_error_names_all_operators_and_blobs_avoids_them():
    model = small()
    model.Shell(model.Erf(model.Transpose("value1", name="turn")), domain="com.example")
    model.save()
    refused('cover Transpose (first at "turn"), Erf (first at "value3"), com.example.Shell (first')
    refused('--blobs="value1" takes the part before')
    refused('no node gives "valu1" (did you mean "value1"?)', "--blobs=valu1")
    assert 'type: "ReLU"' in import_onnx("--blobs=value1")


def test_a_second_output_cannot_be_read():
    model = Model()
    model.MaxPool("x", kernel_shape=[2, 2])
    model.nodes[0].output.append("places")
    model.save("places")
    refused("only its first output")


def test_weights_that_do_not_fit_their_layer():
    model = Model()
    model.Conv("x", model.normal(2, 4, 1, 1), model.normal(3))
    model.save()
    refused('layer "conv" has a top or weights of 2, where the file has 3')


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (small(("batch", 4, "rows", 8)), "give an image's --height and --width"),
        (small((1, 4, 10**6, 10**6)), "holds up to 2**31"),
        (small(opset=6), "has opset 6"),
        (small(opset=999), "upgrade onnx"),
    ],
)
def test_inputs_and_opsets(model, cause):
    model.save()
    refused(cause)


def test_sizes_are_refused_before_anything_is_read():
    model = small()
    model.tensors[0].dims[:] = [2**20] * 4
    model.save()
    refused("the limit is 2 GiB")
    os.truncate(FILES[0], 2**31)
    refused("exceeds the 2 GiB")
    model = small()
    model.nodes *= 10_001
    model.save()
    refused("the limit is 20000")


def test_files_that_are_no_models():
    refused("cannot be read")
    for content in (b"", b"name: 'a net'", small().proto().SerializeToString()[:200]):
        Path(FILES[0]).write_bytes(content)
        refused("is not an ONNX model, or is damaged")
    os.remove(FILES[0])
    os.mkfifo(FILES[0])
    refused("is not a plain file")


def test_a_damaged_file_never_gives_a_traceback():
    model, random = Model(), np.random.RandomState(0)
    x = model.MaxPool(model.norm(model.conv("x", 4, 1), 1), kernel_shape=[2, 2], strides=[2, 2])
    model.Softmax(model.Reshape(x, model.Concat(model.Shape(x, end=1), [-1], axis=0)))
    whole = model.proto().SerializeToString()
    for _ in range(150):
        content = bytearray(whole)
        content[random.randint(len(content))] = random.choice([0, 1, 2, 3, 8, 127, 255])
        Path(FILES[0]).write_bytes(content)
        with suppress(UserError):
            import_onnx()
    assert not list(Path().glob(".*partial"))


def test_external_data_is_read_from_the_models_folder_alone(folder, monkeypatch):
    small().save(**EXTERNAL)
    compare()
    os.mkdir("inner")
    monkeypatch.chdir("inner")
    model = onnx.load("../model.onnx", load_external_data=False)

    def point_at(location):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        Path(FILES[0]).write_bytes(model.SerializeToString())

    os.symlink("../model.data", "link")
    os.symlink("..", "up")
    for location in ("../model.data", str(folder / "model.data"), "link", "up/model.data"):
        point_at(location)
        refused("lies outside the model's folder")
    os.mkfifo("pipe")
    for location in ("absent", "pipe", ""):
        point_at(location)
        refused("is not in the model's folder")
    point_at(shutil.copy("../model.data", "own.data"))
    os.truncate("own.data", 100)
    refused('"own.data" is cut short')


def test_a_tensor_inside_a_node_is_held_to_the_folder_too():
    model = Model()
    model.Add("x", model.constant([1.0]))
    tensor = model.nodes[0].attribute[0].t
    onnx.external_data_helper.set_external_data(tensor, "../secret")
    tensor.ClearField("raw_data")
    Path(FILES[0]).write_bytes(model.proto().SerializeToString())
    refused("lies outside the model's folder")


@pytest.mark.parametrize("existing", FILES[1:])
def test_nothing_is_overwritten_unasked(existing):
    small().save()
    Path(existing).write_text("mine")
    before = sorted(os.listdir())
    with pytest.raises(UserError, match=f"{existing}: exists"):
        call("import_onnx", *FILES)
    refused("no node gives", "--blobs=nothing")
    assert sorted(os.listdir()) == before
    assert Path(existing).read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model.onnx ./model.onnx net.caffemodel --overwrite", "must be different"),
        ("model.onnx net.caffemodel net.prototxt", "must end in .caffemodel or .h5"),
        ("model.onnx net.prototxt net.caffemodel --height=3", "both --height and --width"),
    ],
)
def test_mistaken_arguments(words, cause):
    small().save()
    with pytest.raises(UserError, match=cause):
        call("import_onnx", *words.split())
