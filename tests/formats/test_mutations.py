"""Damaged prototxts and snapshots give a result or a clear error, and nothing else."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, snapshot_files
from tests.support import cases
from tests.support.nets import make_solver
from tests.support.paths import FIXTURES
from tests.support.results import assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
quick = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "step" stepsize: 2 gamma: 0.5 max_iter: 1 '
SIGNS = "{ } [ ] < : , \" ' # \\ . - 0 1 -1 7 1e39 nan 4294967295 99999999999999999999 true"
NAMES = 'TEST layer layers include top bottom engine axis "" "data" "label" "ReLU" "Split"'
WORDS = [*SIGNS.split(), *NAMES.split(), "\n", "\xe9"]


@st.composite
def mutated(draw, text):
    words = re.findall(r'"[^"]*"|[\w.-]+|\S', re.sub("#.*", "", text))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(words) - 1))
        words[at : at + draw(st.integers(0, 1))] = draw(
            st.lists(st.sampled_from(WORDS), max_size=1)
        )
    return " ".join(words)


@quick
@given(mutated(cases.training_net(2)))
def test_a_mutated_net(net):
    with suppress(UserError):
        solver = make_solver(SOLVER + cases.TESTING, net, "reference")
        solver.step(1)
        assert solver.iter == 1


@quick
@given(mutated(SOLVER + "momentum: 0.9 iter_size: 1 average_loss: 2 display: 1 random_seed: 1"))
def test_a_mutated_solver(text):
    with suppress(UserError):
        solver = make_solver(text, cases.training_net(2), "reference")
        assert solver.net.name == "small"


@quick
@given(mutated((FIXTURES / "old_syntax" / "v0.prototxt").read_text()))
def test_a_mutated_old_net(text):
    Path("n").write_text(text)
    with suppress(UserError):
        assert not prototxt.read_net("n").layers


SNAPSHOTS = [*(FIXTURES / "format_1").glob("*_iter_*"), *FIXTURES.glob("caffe_iter_5.*")]


@pytest.mark.parametrize("original", sorted(SNAPSHOTS), ids=lambda path: path.name)
@settings(quick, max_examples=25)
@given(st.data())
def test_a_mutated_snapshot(original, data):
    shutil.copytree(
        original.parent, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz")
    )
    content = bytearray(original.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 1 << data.draw(st.integers(0, 7))
    Path(original.name).write_bytes(content[:at] if data.draw(st.booleans()) else content)
    try:
        if "solverstate" in original.name:
            snapshot_files.read_state(original.name)
        elif original.parent.name == "format_1":  # Caffe's files have no checksum
            assert_same_bits(saved(original.name), saved(original))
        else:
            saved(original.name)
    except UserError as error:
        assert original.name in str(error)
