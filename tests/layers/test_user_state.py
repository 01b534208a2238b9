"""Saving what a user's layer keeps between batches, and putting it back."""

import json
import os
import random
import sys
import textwrap
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mpicaffe import UserError
from mpicaffe.formats import plain, snapshot_files
from mpicaffe.layers.user_code import changes
from tests.support.cases import layer
from tests.support.nets import make_solver
from tests.support.paths import PLUGINS
from tests.support.rank_jobs import Job

SOLVER = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0 snapshot_after_train: false '
STATE = "solver_iter_3.solverstate.h5"
MODULE = """
import collections, itertools, random, types
import caffe, numpy as np

TAKEN = 0

class Slotted:
    __slots__ = ("count",)

def counter():
    count = 0
    def draw():
        nonlocal count
        count += 1
        return count
    return draw

class Source(caffe.Layer):
    made = 0
    def setup(self, bottom, top):
        top[0].reshape(1)
{setup}
    def forward(self, bottom, top):
        global TAKEN
{forward}
        top[0].data[...] = value
"""
# Setup, and a forward that sets `value`.
SAVED = {
    "a number": ("self.n = 0", "self.n += 1; value = self.n"),
    "a list": ("self.left = list(range(50))", "value = self.left.pop()"),
    "an alias": ("self.a = self.b = [0]", "self.a[0] += 1; value = self.b[0]"),
    "a view": (
        "self.all = np.arange(50.); self.rest = self.all[:]",
        "self.rest = self.rest[1:]; value = self.rest[0] + self.all[1]",
    ),
    "a new key": ("self.seen = {'a': 1}", "value = self.seen[len(self.seen)] = len(self.seen)"),
    "a namespace": ("self.s = types.SimpleNamespace(n=0)", "self.s.n += 1; value = self.s.n"),
    "slots": ("self.s = Slotted(); self.s.count = 0", "self.s.count += 1; value = self.s.count"),
    "helpers": (
        "self.all = [types.SimpleNamespace(n=n) for n in range(5)]",
        "self.all.append(self.all.pop(0)); value = self.all[0].n",
    ),
    "a closure": ("self.draw = counter()", "value = self.draw()"),
    "a global": ("pass", "TAKEN += 1; value = TAKEN"),
    "its class": ("pass", "Source.made += 1; value = Source.made"),
    "a generator without a seed": ("self.r = np.random.default_rng()", "value = self.r.random()"),
    "the global generators": ("pass", "value = random.gauss(0, 1) + np.random.randn()"),
    "a dict of another class": (
        "self.seen = collections.defaultdict(lambda: 0)",
        "self.seen[1, 2] += 1; value = self.seen[1, 2]",
    ),
    "an object of one batch": ("self.n = 0", "self.image = object(); self.n += 1; value = self.n"),
    "a shuffle of objects": (
        "self.all = [(n, itertools.count) for n in range(50)]",
        "random.shuffle(self.all); value = self.all[0][0]",
    ),
    "a shuffle without a seed": (
        "self.order = np.random.default_rng().permutation(50); self.n = 0",
        "self.n += 1; value = self.order[self.n]",
    ),
}
WOUND = {
    "an iterator": ("self.it = itertools.count()", "value = next(self.it)"),
    "a file": ("self.file = open(__file__)", "value = len(self.file.readline())"),
    "a hidden place": ("self.draw = itertools.count().__next__", "value = self.draw()"),
}


@pytest.fixture(autouse=True)
def _modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("kept", None)


def start(setup, forward, more=""):
    """A solver as a new process would make it."""
    parts = {"setup": setup, "forward": forward}
    text = MODULE.format(**{name: textwrap.indent(code, " " * 8) for name, code in parts.items()})
    Path("kept.py").write_text(text + more)
    sys.modules.pop("kept", None)
    random.seed()
    np.random.seed()
    options = 'python_param { module: "kept" layer: "Source" } loss_weight: 1'
    return make_solver(SOLVER, layer("Python", "", "x", options))


def values(solver, count):
    found = []
    for _ in range(count):
        solver.step(1)
        found.append(solver.net.blobs["x"].data.item())
    return found


def run_past_a_snapshot(*code):
    solver = start(*code)
    values(solver, 3)
    solver.snapshots.save()
    return solver, values(solver, 4)


@pytest.mark.parametrize("kind", SAVED | WOUND)
def test_a_resumed_layer_goes_on_where_it_was(kind, logged):
    code = (SAVED | WOUND)[kind]
    first, expected = run_past_a_snapshot(*code)
    assert len(set(expected)) > 1
    if kind in SAVED:
        first.snapshots.restore(STATE)  # back in time, in the same process
        assert values(first, 4) == expected
    second = start(*code)
    second.snapshots.restore(STATE)
    assert values(second, 1) == expected[:1]
    second.snapshots.save()
    third = start(*code)
    third.snapshots.restore(STATE.replace("3", "4"))
    assert values(third, 3) == expected[1:]
    assert ("The resume is not exact" in logged.text) == (kind in WOUND)


def test_a_snapshot_leaves_a_test_net_that_a_script_has_begun_where_it_is():
    start(*SAVED["a number"])
    solver = make_solver(SOLVER + "test_iter: 5 test_interval: 9")
    (net,) = solver.test_nets
    assert [net.forward(), net.forward()] == [1, 2]
    solver.snapshots.save()
    assert net.forward() == 3


def test_what_has_not_changed_is_not_saved_and_may_be_edited():
    setup = "self.n, self.step = 0, {}; self.table = np.random.RandomState(0).rand(500, 1000)"
    run_past_a_snapshot(setup.format(1), "self.n += self.step; value = self.n")
    assert Path(STATE).stat().st_size < 100_000
    solver = start(setup.format(10), "self.n += self.step; value = self.n")
    solver.snapshots.restore(STATE)
    assert values(solver, 2) == [13, 23]


def test_a_shuffled_data_set_is_saved_as_its_order(logged):
    setup = "self.all = [np.full(30_000, n) for n in range(50)]"
    code = setup, "self.all = self.all[1:] + self.all[:1]; value = self.all[0][0]"
    assert run_past_a_snapshot(*code)[1] == [4, 5, 6, 7]
    assert Path(STATE).stat().st_size < 100_000
    solver = start(*code)
    solver.snapshots.restore(STATE)
    assert values(solver, 2) == [4, 5] and "not exact" not in logged.text


def test_many_small_changes_count_towards_the_limit(logged, monkeypatch):
    monkeypatch.setattr(changes, "LARGEST", 1000)
    code = "self.a, self.b = np.zeros((2, 100))", "self.a += 1; self.b += 1; value = self.b[0]"
    run_past_a_snapshot(*code)
    solver = start(*code)
    solver.snapshots.restore(STATE)
    assert values(solver, 2) == [4, 5] and "self.b cannot be saved" in logged.text


def test_a_list_of_other_records_is_not_replaced_by_the_snapshots(logged):
    forward = "self.names.append(self.names.pop(0)); value = self.names[0]"
    run_past_a_snapshot("self.names = list(range(20))", forward)
    solver = start("self.names = list(range(100, 120))", forward)
    solver.snapshots.restore(STATE)
    assert values(solver, 2) == [104, 105]
    assert "self.names holds other records than it did" in logged.text


def test_a_script_may_hand_over_the_data_after_restoring():
    more = "    def give(self): self.order, self.n = np.random.permutation(50), 0\n"
    code = "pass", "self.n += 1; value = self.order[self.n]", more
    solver = start(*code)
    solver.net.nodes[0].layer.instance.give()
    values(solver, 3)
    solver.snapshots.save()
    expected = values(solver, 4)
    solver = start(*code)
    solver.snapshots.restore(STATE)
    solver.net.nodes[0].layer.instance.give()
    assert values(solver, 4) == expected


def rewrite_states(edit):
    snapshot = snapshot_files.read_snapshot(STATE)
    edit(snapshot.state.resume.nets[0].states)
    return snapshot


def test_a_snapshot_without_the_layers_state_does_not_replay_its_first_batches(logged):
    _, expected = run_past_a_snapshot(*SAVED["a number"])
    solver = start(*SAVED["a number"])
    solver.snapshots.go_on_from(rewrite_states(dict.clear))
    assert values(solver, 4) == expected
    assert "not exact" in logged.text and "does not hold its state" in logged.text


@pytest.mark.parametrize(
    "path",
    [("module", "counter"), ("module", "np", "arange"), ("self", "__class__"), ("self", "blobs")],
)
def test_a_snapshot_cannot_replace_code(path, logged):
    _, expected = run_past_a_snapshot(*SAVED["a number"])
    change = {"path": path, "value": 0, "in_place": False}
    snapshot = rewrite_states(lambda s: s["layer x Source"][0]["state"]["changes"].append(change))
    solver = start(*SAVED["a number"])
    solver.snapshots.go_on_from(snapshot)
    assert values(solver, 4) == expected
    assert f"{'.'.join(path)} cannot be put back" in logged.text
    assert callable(sys.modules["kept"].counter) and callable(np.arange)


def test_an_iterator_between_layers_is_not_taken_for_plain_data(monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)
    Job(inner="Counting").write(Path("job"), 1)
    os.chdir("job")
    solver = make_solver(Path("solver.prototxt").read_text())
    solver.step(1)
    (state,) = solver.net.sharding.states.values()
    with pytest.raises(UserError, match=r"carries self\.counter from batch to batch"):
        state.hand_over()


def test_half_a_declaration_or_one_that_is_not_plain_is_refused():
    with pytest.raises(UserError, match="both state_dict and load_state_dict"):
        start("pass", "value = 0", "    def state_dict(self): pass\n")
    more = "    def state_dict(self): return {'f': print}\n    def load_state_dict(self, s): pass\n"
    with pytest.raises(UserError, match='state_dict of the layer "x" holds a builtin_function'):
        run_past_a_snapshot("pass", "value = 0", more)


_KEYS = st.none() | st.integers() | st.text() | st.binary() | st.tuples(st.booleans())
_LEAVES = (
    _KEYS
    | st.floats()
    | st.complex_numbers()
    | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
    | st.sampled_from([np.float32(1), range(3), Path("a"), np.array([None, [1]], object)])
    | st.sampled_from([random.Random(1), np.random.RandomState(1), np.random.default_rng(1)])
    | st.sampled_from([Counter("aab"), defaultdict(list, a=[1]), deque([1], 4), {1, "a"}])
)


def _containers(parts):
    records = st.dictionaries(_KEYS, parts, max_size=3)
    return st.lists(parts, max_size=3) | st.tuples(parts) | records | records.map(OrderedDict)


@settings(max_examples=100)
@given(st.recursive(_LEAVES, _containers, max_leaves=6))
def test_plain_data_comes_back_from_json(value):
    copy = plain.decode(json.loads(json.dumps(plain.encode(value))))
    assert type(copy) is type(value) and plain.digest(copy) == plain.digest(value)
    assert plain.digest([copy]) != plain.digest(value)
    assert repr(copy).split(" at 0x")[0] == repr(value).split(" at 0x")[0] or "{" in repr(value)
