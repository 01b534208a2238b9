"""inspect."""

import pytest

from tests.support import tool_cases
from tests.support.paths import FIXTURES
from tests.support.results import saved
from tests.support.tool_cases import call


def test_inspect_describes_a_database_and_a_mean(folder, capsys):
    pixels = tool_cases.write_inputs()
    call("convert_imageset", "images", "out", "--noshuffle")
    call("compute_image_mean", "out", "mean")
    call("inspect", "out", "mean")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0].startswith("out: LMDB, 12 records")
    assert {"3x8x10 bytes 12", "3 label(s), from 0 to 2", "1 4 bee"} <= set(lines)
    assert "The records are sorted by label: shuffle them for training." in lines
    assert lines[-1] == f"2 {pixels[..., 2].mean():g}"
    call("inspect", "train_lmdb", "--records=10")
    text = capsys.readouterr().out
    assert "of its first 10 records" in text and "sorted" not in text


@pytest.mark.parametrize(
    "name", ["caffe_iter_5.solverstate", "format_1/solver_iter_5.solverstate.h5"]
)
def test_inspect_describes_a_snapshot_and_its_weights(name, capsys):
    call("inspect", FIXTURES / name)
    text = " ".join(capsys.readouterr().out.split())
    weights = saved(FIXTURES / name.replace("solverstate", "caffemodel"))["conv/0"]
    assert "a solver state at iteration 5" in text
    assert f"conv 0 4x2x3x3 float32 {weights.min():.3g} {weights.max():.3g}" in text
    assert ("solver type: " in text) == name.startswith("format_1")
