"""Code that the manual shows."""

import re

import pytest

from tests.support.nets import write_job
from tests.support.paths import ROOT
from tests.support.processes import run

SOLVER = (
    'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 5 display: 1 random_seed: 1'
)
NET = """
layer { name: "data" type: "DummyData" top: "x" top: "target" dummy_data_param {
  shape { dim: [4, 3, 5, 5] } shape { dim: [4, 8, 3, 3] } data_filler { type: "uniform" } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "conv" convolution_param {
  num_output: 8 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "square" bottom: "conv" top: "square" SQUARE }
layer { name: "loss" type: "EuclideanLoss" bottom: "square" bottom: "target" top: "loss" }
"""


def test_the_layer_in_the_architecture_page_trains_as_power_does(folder):
    page = (ROOT / "docs" / "architecture.md").read_text()
    code = re.search(r"### Adding a layer.*?```python\n(.*?)```", page, re.S)[1]
    # Under this name it counts as built in, and gets none of the care that a user's layer does.
    (folder / "square.py").write_text(f'__name__ = "mpicaffe.layers.square"\n{code}')

    def losses(layer):
        write_job(SOLVER, NET.replace("SQUARE", layer))
        log = run("train", "solver.prototxt", "--plugin", "square.py")
        return [float(loss) for loss in re.findall(r", loss = (\S+)", log)]

    expected = losses('type: "Power" power_param { power: 2 }')
    assert expected[-1] < expected[0]
    assert losses('type: "Square"') == pytest.approx(expected, rel=1e-4)
