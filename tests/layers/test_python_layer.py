"""Finding a Python layer's class, and reporting what goes wrong in it."""

import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

from mpicaffe import TEST, UserError
from mpicaffe.core.context import EVERYTHING
from tests.support.nets import make_net
from tests.support.results import assert_close

MODULE = """
import caffe

class Growing(caffe.Layer):
    def __init__(self, definition):
        caffe.Layer.__init__(self, definition)
        self.size = 0

    def reshape(self, bottom, top):
        self.size += 1
        top[0].reshape(self.size, 2, 3, 3)

    def forward(self, bottom, top):
        top[0].data[...] = self.size

class Broken(caffe.Layer):
    def forward(self, bottom, top):
        return {}["missing"]

class Idle(caffe.Layer):
    pass

class Foreign:
    pass
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("own_layers.py").write_text(MODULE)
    Path("needy.py").write_text("import not_installed")
    yield
    sys.modules.pop("own_layers", None)


def python_net(module, layer, rest="", **options):
    return make_net(
        f"""layer {{ name: "own" type: "Python" top: "x"
                     python_param {{ module: "{module}" layer: "{layer}" }} }} {rest}""",
        **options,
    )


@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
def test_a_data_layer_may_change_its_shape_in_every_pass(visible):
    rest = """force_backward: true
        layer { name: "sum" type: "Convolution" bottom: "x" top: "y" loss_weight: 1
                convolution_param { num_output: 1 kernel_size: 3 weight_filler { value: 1 } } }"""
    net = python_net("own_layers", "Growing", rest, visible=visible)
    for size in 2, 3, 4:
        net.space.clear_gradients()
        assert net.forward() == pytest.approx(18 * size * size)
        net.backward()
        assert_close(net.nodes[1].layer.blobs[0].diff, np.full((1, 2, 3, 3), size * size))


def test_the_ranks_of_a_test_net_get_the_batches_that_one_would_between_them():
    def sizes(rank, ranks):
        net = python_net("own_layers", "Growing", phase=TEST, rank=rank, ranks=ranks, round_size=5)
        for _ in range(2 * len(net.cursor.slots)):
            net.forward()
            yield net.blobs["x"].num

    assert sorted(size for rank in range(3) for size in sizes(rank, 3)) == list(sizes(0, 1))


@pytest.mark.parametrize(
    ("module", "layer", "message"),
    [
        ("", "Growing", "python_param needs a module and a layer"),
        ("absent.layers", "Growing", 'no module "absent.layers" on PYTHONPATH or in /'),
        ("own_layers.py", "Growing", 'leave out folders and ".py"'),
        ("./own_layers", "Growing", "is not a module name"),
        (
            "own_layers",
            "Grow1ng",
            r'own_layers.py\) has no class "Grow1ng" .did you mean "Growing"',
        ),
        ("own_layers", "Foreign", "is not a subclass of mpicaffe.Layer"),
        ("own_layers", "Idle", "has no forward method"),
    ],
)
def test_a_wrong_name_is_explained(module, layer, message):
    with pytest.raises(UserError, match=f'layer "own" .Python.: .*{message}'):
        python_net(module, layer)


@pytest.mark.parametrize(
    ("module", "kind", "line", "part"),
    [
        ("own_layers", KeyError, 'return {}["missing"]', "forward"),
        ("needy", ModuleNotFoundError, "import not_installed", "its module"),
    ],
)
def test_the_users_exception_keeps_its_type_and_traceback(module, kind, line, part):
    with pytest.raises(kind) as caught:
        python_net(module, "Broken").forward()
    report = "".join(traceback.format_exception(caught.value))
    assert line in report
    assert f'in {part} of the Python layer "own"' in report
