"""Sound prototxts and snapshots are taken. Damaged ones give a result or a clear error."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, snapshot_files
from tests.support import cases
from tests.support.nets import make_solver
from tests.support.paths import FIXTURES
from tests.support.results import assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")
SOLVER = 'net: "net.prototxt" base_lr: 0.01 lr_policy: "step" stepsize: 2 gamma: 0.5 max_iter: 1 '
NUMBERS = ["0", "1", "-1", "7", "1e39", "nan", "4294967295", "99999999999999999999"]
STRINGS = ['""', '"data"', '"label"', '"ReLU"', '"Split"']
SYNTAX = "{ } [ ] < : , \" ' # \\ . - true TEST layer layers include top bottom engine axis"
WORDS = [*SYNTAX.split(), *NUMBERS, *STRINGS, "\n", "\xe9"]


NET = cases.training_net(2)
LONG_SOLVER = SOLVER + "momentum: 0.9 iter_size: 1 average_loss: 2 display: 1 random_seed: 1"
OLD_NET = (FIXTURES / "old_syntax" / "v0.prototxt").read_text()


def words_of(text):
    return re.findall(r'"[^"]*"|[\w.-]+|\S', re.sub("#.*", "", text))


@st.composite
def mutated(draw, text):
    words = words_of(text)
    if draw(st.booleans()):  # another value, which gets past the parser far more often
        at = draw(st.sampled_from([i + 1 for i, word in enumerate(words) if word == ":"]))
        words[at] = draw(st.sampled_from(STRINGS if words[at].startswith('"') else NUMBERS))
        return " ".join(words)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(words) - 1))
        words[at : at + draw(st.integers(0, 1))] = draw(
            st.lists(st.sampled_from(WORDS), max_size=1)
        )
    return " ".join(words)


def train_net(text):
    solver = make_solver(SOLVER + cases.TESTING, text, "reference")
    solver.step(1)
    assert solver.iter == 1


def build_solver(text):
    assert make_solver(text, NET, "reference").net.name == "small"


def upgrade_net(text):
    Path("n").write_text(text)
    assert not prototxt.read_net("n").layers


@pytest.mark.parametrize(
    ("use", "sound"),
    [(train_net, NET), (build_solver, LONG_SOLVER), (upgrade_net, OLD_NET)],
    ids=["net", "solver", "old net"],
)
def test_a_mutated_prototxt(use, sound):
    use(" ".join(words_of(sound)))  # spaced as the mutations are
    outcomes = set()

    @settings(max_examples=150)
    @given(mutated(sound))
    def try_mutations(text):
        try:
            use(text)
        except UserError:
            outcomes.add("refused")
        else:
            outcomes.add("unchanged" if words_of(text) == words_of(sound) else "taken")

    try_mutations()
    assert outcomes >= {"refused", "taken"}


SNAPSHOTS = [*(FIXTURES / "format_1").glob("*_iter_*"), *FIXTURES.glob("caffe_iter_5.*")]


def arrays_in(name):
    if "solverstate" not in name:
        return saved(name)
    state = snapshot_files.read_state(name)
    return dict(enumerate(state.history)) | {"iteration": np.array(state.iteration)}


@pytest.mark.parametrize("original", sorted(SNAPSHOTS), ids=lambda path: path.name)
def test_a_mutated_snapshot(original):
    for path in SNAPSHOTS:  # a state needs its weights
        shutil.copy(path, ".")
    sound = arrays_in(original.name)
    assert len(sound) > 1

    @settings(max_examples=25)
    @given(st.integers(0, original.stat().st_size - 1), st.integers(0, 7), st.booleans())
    def try_mutations(at, bit, is_cut):
        content = bytearray(original.read_bytes())
        content[at] ^= 1 << bit
        Path(original.name).write_bytes(content[:at] if is_cut else content)
        try:
            found = arrays_in(original.name)
        except UserError as error:
            assert original.name in str(error)
        else:
            if original.parent.name == "format_1":  # Caffe's files have no checksum
                assert_same_bits(found, sound)

    try_mutations()
