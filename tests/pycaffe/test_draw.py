"""Pictures of nets."""

import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mpicaffe as caffe
from mpicaffe.formats import prototxt
from tests.support.paths import EXAMPLES
from tests.support.processes import run

LENET = EXAMPLES / "fashion_mnist/lenet.prototxt"
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@needs_graphviz
def test_the_command_draws_one_phase(folder):
    run("draw", LENET, "lenet.svg", "--phase=TRAIN", "--rankdir=TB", "--display_lrm")
    shown = texts(Path("lenet.svg").read_bytes())
    assert "conv1 (Convolution) kernel size: 5 stride: 1 pad: 0 lr mult: 1.0, 1.0" in shown
    assert {"train_data (Data)", "Batch 16", "relu (ReLU)", "label", "500"} <= set(shown)
    assert not any("accuracy" in text or "test_data" in text for text in shown)


@needs_graphviz
def test_names_stay_text():
    names = [
        'a" URL="x',
        "<b>bold</b>",
        "{a|<p>b}",
        "&amp; &#65;",
        "\\N\\l\\",
        "node",
        "a:b",
        "é層",
    ]
    net = caffe.proto.caffe_pb2.NetParameter(name='"];')
    for name in [*names, "two\nlines\0", "x" * 20000]:
        net.layer.add(name=name, type="<ReLU>", top=[name])
    shown = texts(caffe.draw.draw_net(net, "LR", "svg"))
    for name in [*names, r"two\nlines\x00", "x" * 200 + "..."]:
        assert shown.count(name) == 2, name


def test_in_place_layers_form_a_chain():
    graph = caffe.draw.get_pydot_graph(prototxt.read_net(str(LENET)), "LR", phase=caffe.TEST)
    label = {node.get_name(): node.get_label().split("\\n")[0][1:] for node in graph.get_nodes()}
    edges = {
        (label[edge.get_source()], label[edge.get_destination()]) for edge in graph.get_edges()
    }
    assert {edge for edge in edges if "relu" in edge} == {('hidden"', "relu"), ("relu", "score")}


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "message"),
    [("net", "needs an extension"), ("net.docx", 'as "docx"'), ("no/net.png", "cannot be written")],
)
def test_a_bad_file_name_leaves_nothing_behind(tmp_path, name, message):
    with pytest.raises(caffe.UserError, match=message):
        caffe.draw.draw_net_to_file(prototxt.read_net(str(LENET)), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    net = prototxt.read_net(str(LENET))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert caffe.draw.draw_net(net, "LR", "raw").startswith(b"digraph")
    with pytest.raises(caffe.UserError, match="install the package graphviz"):
        caffe.draw.draw_net(net, "LR")
    monkeypatch.setitem(sys.modules, "pydot", None)
    with pytest.raises(caffe.UserError, match='extra "draw"'):
        caffe.draw.draw_net(net, "LR")
