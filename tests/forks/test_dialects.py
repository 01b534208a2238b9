"""Which fork's meaning a layer gets. The forks here are made up."""

import logging

import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.core.forks import FORKS, Fork, Meaning
from mpicaffe.core.registry import Registry
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from mpicaffe.formats.added_fields import OWNERS
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.layers.base import LAYERS
from mpicaffe.layers.neurons import TanH
from mpicaffe.net import dialects
from tests.support.cases import inputs, layer
from tests.support.nets import make_net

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
def test_a_dialect_gives_unmarked_nets_their_forks_defaults(dialect, edit, blobs, caplog):
    def norm(text):
        net = make_net(X + text, "reference", phase=schema.TRAIN)
        return net.nodes[1].layer

    eps = "" if dialect == "intel" else "eps: 1e-9"
    unmarked = layer("BatchNorm", "x", "y", f"batch_norm_param {{ {eps} }}")
    found = norm(f'dialect: "{dialect}" {unmarked}')
    assert found.param == norm(layer("BatchNorm", "x", "y", edit)).param != norm(unmarked).param
    assert len(found.blobs) == blobs
    assert ("batch_size is not applied" in caplog.text) == (dialect == "nvcaffe")
