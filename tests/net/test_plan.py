"""What a plan says, and that any plan gives the results of the plain one."""

import numpy as np
import pytest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.errors import UserError
from mpicaffe.layers.base import LAYERS, MANY, Layer, Saves
from mpicaffe.layers.shapes import Rearrangement
from mpicaffe.net.plan import fusions, make_plan
from mpicaffe.net.plan.routines import Fusion
from tests.support.cases import AFFINE, inputs, layer, learned
from tests.support.data_cases import image_data
from tests.support.data_files import noise, write_image_list
from tests.support.nets import make_net
from tests.support.plans import assert_same_results, chains, head

START = inputs(x=(4, 3, 6, 6), target=(4, 2)) + learned(
    "Convolution", "x", "c", 8, "kernel_size: 1"
)


def residual(options=""):
    return (
        START
        + learned("Convolution", "x", "shortcut", 8, "kernel_size: 1")
        + layer("BatchNorm", "c", "n", options)
        + layer("Scale", "n", "s", AFFINE)
        + layer("Eltwise", "shortcut s", "sum")
        + layer("ReLU", "sum", "r")
        + head("r")
    )


NORM = START + layer("BatchNorm", "c", "n") + layer("Scale", "n", "s", AFFINE)
POOLED = (
    START
    + layer("ReLU", "c", "r")
    + layer("Pooling", "r", "p", "pooling_param { kernel_size: 3 stride: 2 }")
)
# No layer works in place, unless the name says so. Each net comes with its fused chains.
NETS = {
    "convolution": (START + layer("ReLU", "c", "r") + head("r"), ["c r"]),
    "pooling": (POOLED + head("p"), ["c r p"]),
    "pooling overwritten": (POOLED + layer("Sigmoid", "p", "p", name="t") + head("p"), ["c r p"]),
    "average": (POOLED.replace("stride: 2", "stride: 2 pool: AVE") + head("p"), ["c r"]),
    "norm": (NORM + layer("ReLU", "s", "r") + head("r"), ["n s r"]),
    "partly in place": (NORM + layer("ReLU", "s", "s", name="r") + head("s"), ["n s r"]),
    "residual": (residual(), ["n s sum r"]),
    "residual in groups": (residual("batch_norm_param { stats_batch_size: 2 }"), ["n s sum r"]),
    "overwritten in place": (
        START + layer("ReLU", "c", "r") + layer("TanH", "r", "r", name="t") + head("r"),
        ["c r"],
    ),
}


def step_of(net, name):
    return next(step for step in net.steps if step.head.name == name)


@pytest.mark.parametrize("name", NETS)
def test_a_fusion_crosses_the_blobs_that_nobody_sees(name):
    text, fused = NETS[name]
    net = make_net(text, dtype="float64", visible=())
    assert chains(net.steps) == fused
    assert not chains(make_net(text, visible=EVERYTHING).steps)
    assert_same_results(net, make_net(text, "reference", "float64"))


@pytest.mark.parametrize(
    ("visible", "fused"),
    [("n", ["sum r"]), ("s", ["n s", "sum r"]), ("sum", ["n s"]), ("r", ["n s sum r"])],
)
def test_a_blob_that_is_asked_for_is_right(visible, fused):
    net = make_net(residual(), dtype="float64", visible=[visible])
    assert chains(net.steps) == fused
    assert_same_results(net, make_net(residual(), "reference", "float64"), visible)


def test_a_step_says_what_it_reads_writes_and_saves():
    net = make_net(residual(), visible=())
    step, blobs = step_of(net, "n"), net.blobs
    assert step.reads == [blobs["c"], blobs["shortcut"]] and step.writes == [blobs["r"]]
    assert step.saved == [blobs["c"]]
    assert step.freed_after_forward == [blobs["shortcut"].values]
    assert blobs["c"].values in step.freed_after_backward
    net.forward()
    assert all(blobs[name].values.is_cleared for name in ("n", "s", "sum"))


def test_what_a_max_pooling_reads_is_not_kept_for_the_relu():
    net = make_net(NETS["pooling"][0], visible=())
    step, unpooled = step_of(net, "c"), net.blobs["r"]
    assert unpooled.values in step.freed_after_forward
    assert unpooled.grads in step.freed_after_backward


def test_a_cheap_top_is_recomputed_only_for_a_layer_that_reads_it_again():
    net = make_net(NETS["norm"][0], visible=())
    assert [step.head.name for step in step_of(net, "last").recomputed] == ["n"]
    assert net.blobs["r"].values in step_of(net, "last").freed_after_forward
    net = make_net(NORM + layer("LRN", "s", "r") + head("r"), visible=())
    assert not any(step.recomputed for step in net.steps)


def test_planning_changes_nothing_in_the_layers():
    net = make_net(residual(), debug=True)
    before = [dict(vars(node.layer)) for node in net.nodes]
    assert chains(make_plan(net.nodes, [], fused=True))
    for node, attributes in zip(net.nodes, before, strict=True):
        assert vars(node.layer).keys() == attributes.keys()
        assert all(vars(node.layer)[key] is value for key, value in attributes.items())
    assert not any(blob.values.pool for blob in net.blobs.values())


class ExpOfLog(Fusion):
    patterns = ([lambda node: node.name == "e", lambda node: node.name == "l"],)

    def forward(self, bottom, top):
        top[0].values.write()[...] = bottom[0].values.read()

    def backward(self, top, bottom):
        bottom[0].grads.write()[...] = top[0].grads.read()


def test_a_fusion_is_one_class_and_one_line(monkeypatch):
    monkeypatch.setattr(fusions, "FUSIONS", (ExpOfLog, *fusions.FUSIONS))
    text = START + layer("Exp", "c", "e") + layer("Log", "e", "l") + head("l")
    net = make_net(text, dtype="float64", visible=())
    assert chains(net.steps) == ["e l"]
    assert_same_results(net, make_net(text, "reference", "float64"))


class Cube(Rearrangement):
    """Ordinary array code that declares nothing, under a base class that saves nothing."""

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        x, self.y = bottom[0].values.read(), top[0].values.write()
        self.y[...] = x**3

    def backward(self, top, propagate_down, bottom):
        slope = 3 * self.y / bottom[0].values.read()
        bottom[0].grads.write()[...] = slope * top[0].grads.read()


class CubeInPlace(Cube):
    works_in_place = True


@pytest.fixture
def cubes(monkeypatch):
    monkeypatch.setattr(LAYERS, "_entries", LAYERS._entries | {"Cube": Cube, "Cube2": CubeInPlace})


@pytest.mark.usefixtures("cubes")
@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
@pytest.mark.parametrize(("kind", "top"), [("Cube", "p"), ("Cube2", "c")])
def test_a_layer_that_declares_nothing_is_right_though_its_blobs_are_overwritten(
    kind, top, visible
):
    rest = layer("TanH", top, top, name="t") + head(top)
    net = make_net(START + layer(kind, "c", top, name="p") + rest, dtype="float64", visible=visible)
    power = layer("Power", "c", top, "power_param { power: 3 }", name="p")
    assert_same_results(net, make_net(START + power + rest, "reference", "float64"))


class Positives(Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        x = bottom[0].values.read()
        top[0].reshape(np.count_nonzero(x > 0))
        top[0].values.write()[...] = x[x > 0]


DOUBLE = "power_param { scale: 2 }"


def test_a_top_that_is_overwritten_may_get_its_shape_in_forward(monkeypatch):
    monkeypatch.setattr(LAYERS, "_entries", LAYERS._entries | {"Positives": Positives})
    text = layer("Positives", "x", "p") + layer("Power", "p", "p", DOUBLE, name="double")
    net = make_net("force_backward: true " + inputs(x=(4,)) + text)
    net.blobs["x"].data[...] = [1, -2, 3, 4]
    net.forward()
    assert net.blobs["p"].data.tolist() == [2, 6, 8]


def test_an_input_may_be_overwritten_under_force_backward():
    net = make_net("force_backward: true " + inputs(x=(2,)) + layer("AbsVal", "x", "x"))
    net.blobs["x"].data[...] = [3, -2]
    net.forward()
    net.blobs["x"].diff[...] = 1
    net.backward()
    assert net.blobs["x"].data.tolist() == [3, 2] and net.blobs["x"].diff.tolist() == [1, -1]


@pytest.mark.usefixtures("folder")
def test_images_of_several_sizes_may_be_overwritten_under_force_backward():
    images = [noise(4, 4, 3), noise(6, 5, 3), noise(1, 1, 3)]
    write_image_list("list.txt", images)
    text = image_data("list.txt", "batch_size: 1") + layer("Power", "data", "data", DOUBLE, "p")
    net = make_net("force_backward: true " + text)
    assert net.steps[0].top is net.steps[0].writes
    for image in images:
        net.forward()
        assert np.array_equal(net.blobs["data"].data[0], 2.0 * image.transpose(2, 0, 1))


@pytest.mark.usefixtures("cubes")
def test_promises_are_not_inherited_from_another_file():
    cube = step_of(make_net(START + layer("Cube", "c", "p")), "p").head.layer
    assert Rearrangement.is_capturable and Rearrangement.saves == Saves()
    assert not cube.is_capturable and cube.saves == Saves(MANY, MANY)
    assert not Layer.works_in_place
    with pytest.raises(UserError, match="cannot work in place"):
        make_net(START + layer("Cube", "c", "c", name="p"))
