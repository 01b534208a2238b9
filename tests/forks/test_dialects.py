"""Which fork's meaning a layer gets. The forks here are made up."""

import logging
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import mpicaffe as caffe
from mpicaffe.core.forks import FORKS, Fork, Meaning
from mpicaffe.core.registry import Registry
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from mpicaffe.formats.added_fields import OWNERS
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.layers.base import LAYERS
from mpicaffe.layers.neurons import TanH
from mpicaffe.net import dialects
from tests.support.cases import inputs, layer, learned
from tests.support.jobs import train_here
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
TANH, SIGMOID, ABS = (f"mpicaffe.layers.neurons:{name}" for name in ("TanH", "Sigmoid", "AbsVal"))
X = inputs(x=[2, 1])


@pytest.fixture(autouse=True)
def _forks(monkeypatch):
    def two_bottoms(layer):
        return len(layer.bottom) == 2

    north = {"Bend": Meaning(TANH, blobs=(2,)), "Same": Meaning(TANH), "North": Meaning(TANH)}
    south = {"Bend": Meaning(SIGMOID, blobs=(4,)), "Same": Meaning(TANH), "South": Meaning(TANH)}
    south["ELU"] = Meaning(ABS)
    for fork in (
        Fork("north", "Northern", north, offers={"thing": {"lazy": TANH}}),
        Fork("south", "Southern", south),
        Fork("east", "Eastern", {"Bend": Meaning(ABS, fits=two_bottoms)}),
        Fork("polar", "Polar", {"North": Meaning(ABS), "Polar": Meaning(ABS)}, base="north"),
    ):
        monkeypatch.setitem(FORKS, fork.name, fork)
    monkeypatch.setitem(OWNERS, "caffe.LayerParameter.clip_param", {"south"})
    monkeypatch.setitem(OWNERS, "caffe.SolverParameter.power", {"north"})


def chosen(text, **evidence):
    net = text_format.Parse(text, schema.NetParameter())
    dialects.settle(net, net.layer, **evidence)
    return net.layer[0].dialect


def bend(options=""):
    return layer("Bend", "x", "y", options)


@pytest.mark.parametrize(
    ("text", "dialect", "reason"),
    [
        (bend("clip_param {}"), "south", "by clip_param"),
        (bend("clip_param {}") + layer("North", "x", "z"), "south", "by clip_param"),
        (bend("clip_param {}") + 'dialect: "north"', "north", "as asked"),
        (bend() + 'dialect: "polar"', "north", "as asked"),
        (bend('dialect: "south"') + 'dialect: "north"', "south", ""),
        (bend() + layer("South", "x", "z"), "south", "by South"),
        (bend() + layer("South", "x", "z") + 'dialect: "east"', "south", "by South"),
        (layer("Same", "x", "y"), "north", ""),
        (layer("North", "x", "y"), "north", "nothing marks it as that of polar"),
        (layer("North", "x", "y") + layer("Polar", "x", "z"), "polar", "by Polar"),
        (layer("ELU", "x", "y"), "", ""),
        (layer("ELU", "x", "y") + layer("Same", "x", "z"), "", ""),
        (layer("ELU", "x", "y") + layer("South", "x", "z"), "south", "for ELU: by South"),
        (layer("ELU", "x", "y") + layer("South", "x", "z") + 'dialect: "bvlc"', "", ""),
    ],
)
def test_signs_choose_and_the_log_says_so(text, dialect, reason, caplog):
    caplog.set_level(logging.INFO, "mpicaffe")
    assert chosen(text) == dialect
    assert reason in caplog.text


@pytest.mark.parametrize("more", ["", layer("North", "x", "a") + layer("South", "x", "b")])
def test_two_open_forks_are_refused_by_name(more):
    with pytest.raises(UserError, match=r"in Northern and another in Southern.*--dialect south"):
        make_net(X + bend() + more)


def write_weights(blobs):
    arrays = dict.fromkeys(range(blobs), np.zeros(1, "f4"))
    binaryproto.write_weights("w.caffemodel", Weights("", [LayerWeights("y", arrays)]))


def test_the_solver_and_the_weights_are_signs():
    solver = schema.SolverParameter(power=1)
    write_weights(4)
    assert chosen(bend(), others=[solver]) == "north"
    assert chosen(bend(), others=[solver], weights=["w.caffemodel"]) == "south"


def test_an_unknown_dialect_is_refused():
    with pytest.raises(UserError, match=r'unknown dialect "nort" .did you mean "north"'):
        make_net(X + 'dialect: "nort"')


def test_a_plugins_layer_comes_first(monkeypatch):
    own = type("Own", (TanH,), {"__module__": "plugin"})
    monkeypatch.setitem(LAYERS._entries, "Bend", own)
    assert type(make_net(X + bend() + 'dialect: "south"').nodes[1].layer) is own


def test_a_registry_has_what_forks_offer():
    things = Registry("thing")
    assert list(things) == ["lazy"] and "lazy" in things and things["lazy"] is TanH
    assert "lazy" not in Registry("other thing")


@pytest.mark.parametrize(
    ("dialect", "edit", "blobs"),
    [("intel", 'engine: "MKLDNN"', 5), ("nvcaffe", "batch_norm_param { scale_bias: false }", 3)],
)
def test_a_dialect_gives_unmarked_nets_their_forks_defaults(dialect, edit, blobs):
    def norm(text):
        net = make_net(X + text, "reference", phase=schema.TRAIN)
        return net.nodes[1].layer

    eps = "" if dialect == "intel" else "eps: 1e-9"
    unmarked = layer("BatchNorm", "x", "y", f"batch_norm_param {{ {eps} }}")
    found = norm(f'dialect: "{dialect}" {unmarked}')
    assert found.param == norm(layer("BatchNorm", "x", "y", edit)).param != norm(unmarked).param
    assert len(found.blobs) == blobs


SOLVER = 'lr_policy: "fixed" base_lr: 0.1 max_iter: 1 '
DATA = layer("DummyData", "", "data", "dummy_data_param { shape { dim: [2, 3] } }")
LOSS = learned("InnerProduct", "y", "loss", 1, extra="loss_weight: 1")
REFERENCE = "--engine=reference"


def test_a_test_net_takes_the_signs_of_the_training_net(caplog):
    caplog.set_level(logging.INFO, "mpicaffe")
    Path("test").write_text(DATA + layer("Bend", "data", "y"))
    solver = SOLVER + 'train_net: "net.prototxt" test_net: "test" test_iter: 1 test_interval: 1'
    write_job(solver, DATA + layer("South", "data", "y") + LOSS)
    assert train_here(REFERENCE) == 0
    assert "y = 0.5" in caplog.text  # the sigmoid of 0


def test_weights_choose_at_the_start_and_at_a_resume(monkeypatch):
    for name, kind, blobs in (("north", "prelu:PReLU", 4), ("south", "scale:Scale", 1)):
        meaning = Meaning(f"mpicaffe.layers.{kind}", blobs=(blobs,))
        monkeypatch.setitem(FORKS[name].layers, "Bend", meaning)
    write_job(SOLVER + 'net: "net.prototxt"', DATA + layer("Bend", "data", "y") + LOSS)
    with pytest.raises(UserError, match=r"net\.prototxt:2: .*nothing tells"):
        train_here(REFERENCE)
    weights = Weights("", [LayerWeights("y", {0: np.ones(3, "f4")})])
    binaryproto.write_weights("w.caffemodel", weights)
    call("check", "solver.prototxt", "--weights=w.caffemodel")
    assert train_here(REFERENCE, "--weights=w.caffemodel") == 0
    assert train_here(REFERENCE, "--snapshot=solver_iter_1.solverstate.h5", "--set=max_iter=2") == 0
    assert caffe.Net("net.prototxt", "solver_iter_2.caffemodel.h5", caffe.TEST).params["y"]


def write_norm_job():
    write_job(SOLVER + 'net: "net.prototxt"', DATA + layer("BatchNorm", "data", "y") + LOSS)


def test_a_resume_needs_the_same_dialect():
    write_norm_job()
    assert train_here(REFERENCE, "--dialect=nvcaffe") == 0
    more = REFERENCE, "--resume", "--set=max_iter=2"
    with pytest.raises(UserError, match="trained in the dialect nvcaffe, but this job has bvlc"):
        train_here(*more)
    assert train_here(*more, "--dialect=nvcaffe") == 0


@pytest.mark.parametrize(
    "words",
    [
        ("check", "solver.prototxt"),
        ("check", "--model=net.prototxt"),
        ("time", "--model=net.prototxt", "--iterations=1", REFERENCE),
        ("test", "net.prototxt", "{}", "--iterations=1", REFERENCE),
        ("export_onnx", "net.prototxt", "{}", "net.onnx"),
        ("extract_features", "{}", "net.prototxt", "y", "db", "1", REFERENCE),
        ("convert_weights", "{}", "w.caffemodel", "--model=net.prototxt", REFERENCE),
    ],
)
def test_commands_take_a_dialect(words, caplog):
    write_norm_job()
    assert train_here(REFERENCE, "--dialect=intel") == 0
    caplog.set_level(logging.INFO, "mpicaffe")
    caplog.clear()
    call(*(word.format("solver_iter_1.caffemodel.h5") for word in words), "--dialect=intel")
    assert caplog.text.count("Dialect intel") == 1


def test_scripts_take_a_dialect():
    write_norm_job()
    Path("s.py").write_text("""import caffe
def blobs():
    nets = caffe.Net("net.prototxt", caffe.TEST), caffe.get_solver("solver.prototxt").net
    return [len(net.params["y"]) for net in nets]
assert blobs() == [5, 5]
caffe.set_dialect("bvlc")
assert blobs() == [3, 3]
caffe.set_dialect(None)
assert blobs() == [5, 5]""")
    run("run", "--dialect=intel", REFERENCE, "s.py")
