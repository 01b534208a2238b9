"""The check command, --set, and errors that say where."""

import re
import tracemalloc
from pathlib import Path

import pytest

from mpicaffe import main
from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt
from mpicaffe.net.build import footprint
from tests.support import cases
from tests.support.cases import inputs, layer
from tests.support.data_cases import database
from tests.support.mistakes import CLASSIFIER, assert_refused
from tests.support.nets import make_net, make_solver, write_job
from tests.support.paths import FIXTURES
from tests.support.processes import failure

pytestmark = pytest.mark.usefixtures("folder")
SOLVER = 'net: "net.prototxt"\nbase_lr: 0.1 lr_policy: "fixed" max_iter: 100\n'
NET = cases.training_net(4)
DATA = layer(
    "Data", "", "data label", 'data_param { source: "train_lmdb" batch_size: 4 backend: LMDB }'
)


def product(bottom, top, outputs, filler="xavier"):
    options = f'num_output: {outputs} weight_filler {{ type: "{filler}" }}'
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ {options} }}")


def test_a_sound_job_is_described(capsys):
    write_job(SOLVER + cases.TESTING, NET)
    weights = f"--weights={FIXTURES / 'start.caffemodel'}"
    argv = ["check", "solver.prototxt", "--ranks=3", "--set=iter_size=2", weights]
    assert main([*argv, "--set", "snapshot_prefix=new/folder/s"]) == 0
    text = capsys.readouterr().out
    assert "global batch is 24" in text and f"{2400 / cases.RECORD_COUNT:.4g} epoch" in text
    assert "Test net #0" in text and "No problem(s)" in text
    assert not Path("new").exists()
    net = make_net(NET)
    count = sum(blob.count for node in net.nodes for blob in node.layer.blobs)
    assert re.search(rf"^total +{count:,} ", text, re.MULTILINE)
    assert re.search(
        rf"^conv +Convolution +{'x'.join(map(str, net.blobs['conv'].shape))} ", text, re.M
    )


def test_every_problem_is_found_at_once(capsys):
    net = DATA + product("data", "a", 2, "xavir") + layer("SoftmaxWithLoss", "a label", "loss")
    net += layer("Convolution", "data", "b") + layer("ReLU", "b", "b") + layer("Relu", "a", "c")
    net += layer("ReLU", "dta", "d") + layer("Eltwise", "a data", "e")
    write_job(SOLVER + 'type: "Adan" stepsize: 1 snapshot_prefix: "net.prototxt/s"', net)
    assert main(["check", "solver.prototxt", "--set=lr_policy=stepp", "--weights=none"]) == 1
    errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("E")]
    expected = (
        'solver.prototxt:3: unknown solver type "Adan" (did you mean "Adam"?)',
        '(did you mean "step"?)',
        "snapshots cannot be written",
        'net.prototxt:2: layer "a" (InnerProduct): unknown filler "xavir"',
        'net.prototxt:3: layer "loss" (SoftmaxWithLoss): the label 2 is outside',
        'net.prototxt:4: layer "b" (Convolution): num_output is missing',
        'net.prototxt:6: layer "c" (Relu): unknown layer type "Relu" (did you mean "ReLU"?)',
        'net.prototxt:7: layer "d" (ReLU): no earlier layer produces the bottom "dta" (did you',
        '(from layers "a", "data")',
        "none: cannot be read",
    )
    for part in expected:
        assert sum(part in error for error in errors) == 1, part
    assert len(errors) == len(expected)


def test_check_allocates_no_net(capsys):
    Path("n").write_text(inputs(x=[64, 10_000]) + product("x", "y", 20_000))
    tracemalloc.start()
    try:
        assert main(["check", "--model=n"]) == 0
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert "200,020,000" in capsys.readouterr().out


def test_set_overrides_any_kind_of_field():
    write_job(SOLVER + "stepvalue: 1 solver_type: ADAM")
    overrides = ["base_lr=0.5", "stepvalue=3,4", "snapshot_prefix=é \\x", "train_state.level=2"]
    param = prototxt.read_solver("solver.prototxt", [*overrides, "type=SGD", "max_iter="])
    assert (param.base_lr, param.stepvalue, param.snapshot_prefix) == (0.5, [3, 4], "é \\x")
    assert (param.train_state.level, param.type, param.HasField("max_iter")) == (2, "SGD", False)
    for override, cause in (("base_rl=1", "did you mean"), ("max_iter=x", "integer"), ("a", "=")):
        with pytest.raises(UserError, match=f"^--set {override}: .*{cause}"):
            prototxt.read_solver("solver.prototxt", [override])


def test_errors_name_the_line_of_the_right_namesake():
    faulty = layer("Convolution", "x", "y", "include { phase: TRAIN }")
    net = inputs(x=[1, 1, 2, 2]) + layer("ReLU", "x", "y", "include { phase: TEST }") + faulty
    with pytest.raises(UserError, match=r'^net.prototxt:3: layer "y" \(Convolution\)'):
        make_solver(SOLVER, net)
    with pytest.raises(UserError, match=r'^solver.prototxt:3: unknown solver type "sgd" .did'):
        make_solver(SOLVER + 'type: "sgd"', net)


def test_a_shape_mismatch_names_both_layers_and_shapes():
    net = inputs(x=[2, 3]) + product("x", "y", 4) + layer("Eltwise", "x y", "z")
    with pytest.raises(UserError, match=r'"x" is 2x3, "y" is 2x4 \(from layers "input", "y"\)'):
        make_net(net)


def test_paths_are_tried_beside_the_file_that_names_them(logged, monkeypatch, folder):
    write_job(SOLVER, NET)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    param = prototxt.read_solver("../solver.prototxt")
    assert prototxt.read_net(param.net).layer[0].data_param.source == "../train_lmdb"
    assert "net.prototxt is not under the working directory; using ../net.prototxt" in logged.text


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_net_beyond_any_memory_is_refused(ranks):
    write_job(SOLVER, inputs(x=[1, 10**6]) + product("x", "huge", 10**8))
    message = failure("train", "solver.prototxt", ranks=ranks)
    assert re.search(r'net.prototxt:2: layer "huge" .* 364 TiB', message)


@pytest.mark.parametrize("shape", [(2**31 - 1, 0, 64, 64), (1, 0, 2**31 - 1, 2**31 - 1)])
def test_an_empty_blob_with_absurd_other_axes_is_refused(shape):
    with pytest.raises(UserError, match="is empty, but its other axes span"):
        make_net(inputs(x=shape) + layer("Pooling", "x", "y", "pooling_param { kernel_size: 2 }"))


def test_a_net_whose_layers_fit_only_one_by_one_is_refused(monkeypatch):
    monkeypatch.setattr(footprint, "memory_limit", lambda: 8 << 20)
    net = inputs(x=[1, 500]) + product("x", "a", 500) + product("a", "b", 1000)
    with pytest.raises(UserError, match=r'layer "b" .* needs 5.73 MiB.* at least 8.6 MiB'):
        make_net(net + layer("EuclideanLoss", "b b", "loss"))


def test_a_forgotten_filler_gets_a_warning(logged):
    forgetful = layer("InnerProduct", "data", "a", "inner_product_param { num_output: 3 }")
    net = DATA + forgetful + product("a", "b", 3) + layer("SoftmaxWithLoss", "b label", "loss")
    make_solver(SOLVER.replace("100", "1"), net).solve()
    assert "No weight_filler, so all weights start at 0: a" in logged.messages


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a { " * 100_000, "nested deeper than the limit"), (" " * (33 << 20), "limit of 32 MiB")],
    ids=["nesting", "size"],
)
def test_limits(content, cause):
    Path("n").write_text(content)
    with pytest.raises(UserError, match=f"^n.* {cause}"):
        prototxt.read_net("n")


def test_check_names_a_database_that_is_not_there_yet():
    assert_refused(
        database("later", "batch_size: 4") + CLASSIFIER, "later: there is no such database"
    )
