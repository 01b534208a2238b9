"""What a script writes to a net or a solver takes effect or raises. So do its questions."""

import copy
from pathlib import Path

import numpy as np
import pytest

import mpicaffe as caffe
from mpicaffe import UserError
from mpicaffe.pycaffe import settings
from tests.support.results import saved

INPUT = 'layer { name: "in" type: "Input" top: "x" top: "t" input_param { shape { dim: [1, 1] } } }'
PYTHON = f"""layer {{ name: "py" type: "Python" bottom: "y" top: "z"
                      python_param {{ module: "{__name__}" layer: "Meddler" }} }}"""


class Meddler(caffe.Layer):
    line = ""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)

    def reshape(self, bottom, top):
        top[0].reshape(1, 1)

    def forward(self, bottom, top):
        exec(self.line)
        top[0].data[...] = bottom[0].data + self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 1  # wanted or not


@pytest.fixture(autouse=True)
def fresh_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(settings, "_settings", settings._Settings())


def product(name="f", bottom="x", top="y", weight=1, more=""):
    return f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "{bottom}" top: "{top}" {more}
        inner_product_param {{ num_output: 1 bias_term: false weight_filler {{ value: {weight} }} }}
    }}"""


def loss(bottom="y"):
    return f'layer {{ name: "loss" type: "EuclideanLoss" bottom: ["{bottom}", "t"] top: "loss" }}'


def fed(net):
    net.blobs["x"].data[...] = 1
    return net


def make_net(text, **options):
    Path("net.prototxt").write_text(INPUT + text)
    return fed(caffe.Net("net.prototxt", caffe.TEST, **options))


def make_solver(text="", options="test_interval: 100 test_initialization: false"):
    """Each step multiplies the weight by 0.9."""
    Path("train.prototxt").write_text(INPUT + (text or product() + loss()))
    common = 'net: "train.prototxt" base_lr: 0.1 lr_policy: "fixed" test_iter: 1 '
    Path("solver.prototxt").write_text(common + options)
    solver = caffe.get_solver("solver.prototxt")
    fed(solver.net), fed(solver.test_nets[0])
    return solver


def weight(net, name="f"):
    return pytest.approx(net.params[name][0].data.item())


def output(net):
    return pytest.approx(net.forward(["y"])["y"].item())


ASSIGNMENTS = [
    'net.params["f"][0] = other.params["f"][0]',
    "net.layers[1].blobs[-1] = other.layers[1].blobs[0]",
    'net.layer_dict["f"].blobs[:] = other.params["f"]',
    'net.params["f"] = other.params["f"]',
    "net.params.update(other.params)",
]


@pytest.mark.parametrize("line", ASSIGNMENTS)
def test_an_assigned_blob_is_shared_used_and_saved(line):
    net, other = make_net(product() + loss()), make_net(product(weight=7))
    exec(line)
    assert net.params["f"][0] is net.layers[1].blobs[0] is other.params["f"][0]
    assert output(net) == 7
    net.backward()
    assert other.params["f"][0].diff == 7
    other.params["f"][0].data[...] = 3
    net.save("saved.caffemodel")
    assert output(net) == saved("saved.caffemodel")["f/0"].item() == 3


def test_a_python_layers_blob_can_be_assigned():
    net, other = make_net(product() + PYTHON), make_net(product() + PYTHON)
    other.params["py"][0].data[...] = 5
    net.layers[2].blobs[0] = other.params["py"][0]
    assert net.forward()["z"] == 6


def test_a_solver_trains_tests_and_saves_an_assigned_blob_and_leaves_the_old_one():
    solver, other = make_solver(), make_net(product(weight=10))
    old, solver.net.params["f"][0] = solver.net.params["f"][0], other.params["f"][0]
    assert output(solver.test_nets[0]) == 10
    solver.step(1)
    solver.net.clear_param_diffs()
    solver.net.forward()
    solver.net.backward()
    solver.apply_update()
    solver.snapshot()
    assert weight(solver.net) == output(other) == output(solver.test_nets[0]) == 8.1
    assert weight(other) == saved("solver_iter_2.caffemodel")["f/0"].item()
    solver.net.params["f"][0] = old
    solver.step(1)
    assert (weight(solver.net), output(solver.test_nets[0]), weight(other)) == (0.9, 0.9, 8.1)


def test_a_callback_may_assign_a_blob_and_write_to_its_lender():
    def on_start():
        if solver.iter == 1:
            solver.net.params["f"][0] = other.params["f"][0]
        if solver.iter == 2:
            other.params["f"][0].data[...] += 1

    solver, other = make_solver(), make_net(product(weight=10))
    solver.add_callback(on_start, lambda: None)
    solver.step(3)
    assert weight(solver.net) == weight(other) == 9


@pytest.mark.parametrize("line", [ASSIGNMENTS[0], "net.share_with(other)"])
def test_a_test_net_keeps_a_loan_until_the_solver_tests(line, logged):
    solver = make_solver(options="test_interval: 2 test_initialization: false")
    net, other = solver.test_nets[0], make_net(product(weight=7))
    exec(line)
    solver.step(2)
    assert (output(net), weight(solver.net)) == (7, 0.81)
    solver.step(1)
    assert "Test net output #0: loss = 0.328" in logged.text
    assert (output(net), weight(other)) == (0.729, 7)


def test_a_solver_refuses_blobs_that_it_cannot_tell_apart_or_together():
    solver = make_solver(product(top="h") + product("g", "h") + loss())
    solver.net.params["g"][0] = solver.net.params["f"][0]
    with pytest.raises(UserError, match='"f" and "g" were given the same parameter'):
        solver.step(1)
    named = 'param { name: "w" }'
    solver = make_solver(product(top="h", more=named) + product("g", "h", more=named) + loss())
    solver.net.params["g"][0] = blob = make_net(product(weight=2)).params["f"][0]
    with pytest.raises(UserError, match='"f" and "g" share a parameter by name'):
        solver.step(1)
    solver.net.params["f"][0] = blob
    solver.step(1)
    assert blob.data.item() == pytest.approx(2 - 0.1 * 16)


REFUSED = {
    TypeError: ['net.params["f"][0] = np.ones((1, 1))', 'net.params["f"] = [np.ones((1, 1))]'],
    AttributeError: [
        *(f"net.{name} = []" for name in ("params", "blobs", "layers", "layer_dict", "outputs")),
        *(f"solver.{name} = 0" for name in ("net", "test_nets", "param", "iter", "lr")),
        *(f"net.layers[1].{name} = 0" for name in ("blobs", "type", "phase")),
        *(f'net.blobs["x"].{name} = 2' for name in ("shape", "count", "num")),
        "net.layers[2].blobs = []",
    ],
    UserError: [
        *(f'net.params["{name}"].add_blob(1)' for name in ("f", "py")),
        *(f'net.params["f"].{call}' for call in ("pop()", "clear()", "reverse()", "extend([])")),
        'net.params["f"].append(net.blobs["x"])',
        'del net.params["f"][0]',
        'net.params["f"][:] = []',
        'net.params["f"][0] = net.params["py"][0]',
        'net.params["loss"] = [net.blobs["x"]]',
        'net.blobs["x"] = np.ones((1, 1))',
        'net.blobs.update(x=net.blobs["t"])',
        "net.layers[1] = net.layers[2]",
        'net.layer_dict["f"] = net.layers[2]',
        'net.blob_loss_weights["loss"] = 0',
        "net._blob_loss_weights[-1] = 0",
        'net.bottom_names["f"] = ["t"]',
        "solver.test_nets[0] = net",
        "solver.param.momentum = 0.5; solver.step(1)",
        'solver.param.snapshot_prefix = "other"; solver.snapshot()',
        'net.layers[2].line = "top[0] = bottom[0]"; net.forward()',
        'net.layers[2].line = "bottom.pop()"; net.forward()',
    ],
}


@pytest.mark.parametrize(("error", "line"), [(e, x) for e, lines in REFUSED.items() for x in lines])
def test_a_write_that_could_have_no_effect_raises_and_harms_nothing(error, line):
    solver = make_solver(product() + PYTHON + loss("z"))
    net = solver.net
    with pytest.raises(error):
        exec(line)
    net.layers[2].line = ""
    solver.step(2)
    assert weight(net) == 0.8


def test_views_may_be_copied_and_thinned_out():
    net = make_net(product())
    for own in net.blobs.copy(), copy.copy(net.params), net.layer_dict | {}, net.layers[:]:
        own[0] = None
    net.blobs["alias"] = net.blobs["y"]
    assert net.blobs.popitem()[0] == "alias"
    del net.params["f"]
    assert output(net) == 1


def test_a_loss_weight_and_a_rate_count_in_the_iteration_that_they_are_written_for():
    def set_rate(rate):
        solver.param.base_lr = rate

    solver = make_solver()
    solver.net.blobs["loss"].diff[...] = 5
    solver.step(2)
    assert (weight(solver.net), solver.net.blobs["loss"].diff) == (0.25, 5)
    solver.add_callback(lambda: solver.net.blobs["loss"].diff.fill(2), lambda: set_rate(0.25))
    solver.step(1)
    assert weight(solver.net) == 0.125


def test_weights_that_miss_a_layer_are_reported(logged):
    def warnings():
        found = [record.message for record in logged.records if record.levelname == "WARNING"]
        logged.clear()
        return found

    make_net(product("f")).save("f.caffemodel")
    make_net(product("g")).save_hdf5("g.h5")
    both = product(top="h") + product("g", "h")
    net = make_net(both, weights="f.caffemodel")
    net.load_hdf5("g.h5")
    assert warnings() == ["Not in the weights, and left as filled: g"]
    make_net(both).load_hdf5("g.h5")
    assert warnings() == ["Not in the weights, and left as filled: f"]
    make_net(both).share_with(make_net(product()))
    assert warnings() == ["Not in the net to share with, and left as filled: g"]


ONE = np.ones((1, 1))
QUIET = 'layer { name: "quiet" type: "Silence" bottom: "t" }'
SIDE = product("side", "y", "s", 2)


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        (product(weight=3) + QUIET, 'net.backward(y=ONE)["x"]', 3),
        (product(weight=3) + QUIET, 'net.forward_backward_all(x=ONE, t=ONE, y=ONE)[1]["x"]', 3),
        (product(weight=3) + loss(), 'net.backward()["x"]', 9),
        (product(weight=3) + loss(), 'net.backward(end="f")["x"]', 9),
        (product(weight=3) + loss(), 'list(net.backward(["x"]).values())[0]', 9),
        (product(weight=3) + loss(), 'net.forward_backward_all(x=ONE, t=0 * ONE)[1]["x"]', 9),
        (product() + SIDE + loss(), 'net.backward(["y"], s=ONE, loss=np.array(1))["y"]', 3),
    ],
)
def test_a_gradient_that_needs_force_backward_says_so(text, question, answer):
    def ask(net):
        net.forward()
        return eval(question)

    with pytest.raises(UserError, match=r"net\.prototxt: add `force_backward: true`"):
        ask(make_net(text))
    assert ask(make_net(text + "force_backward: true")).item() == answer


def test_reading_a_diff_that_backward_skipped_names_the_cause(logged):
    net = make_net(product(weight=3) + loss())
    net.forward()
    net.backward()
    assert net.blobs["y"].diff.any() and "force_backward" not in logged.text
    assert not net.blobs["x"].diff.any()
    assert "add `force_backward: true`" in logged.text and 'no gradient for "x"' in logged.text


def test_backward_on_a_training_net_needs_no_force():
    net = make_net(
        product(more="param { lr_mult: 0 }") + PYTHON + product("g", "z", "o") + loss("o")
    )
    for turn in 1, 2:
        net.forward()
        for name in "x", "z":
            net.blobs[name].diff[...] = 0
        net.backward()
        assert (net.params["g"][0].diff, net.blobs["z"].diff) == (turn, 1)
        assert net.params["f"][0].diff == 0
