"""What Intel Caffe, NVCaffe and PoseNet add to Caffe's solver, fillers and data layers."""

import re

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.layers.fillers import fill
from mpicaffe.solvers.testing import count_tests
from mpicaffe.tools.preprocessing import preprocessing_of
from tests.forks.face_text_cases import draw
from tests.support.cases import layer, learned
from tests.support.data_files import encoded_datum, noise
from tests.support.databases import datum, write_lmdb
from tests.support.jobs import train_here
from tests.support.nets import make_net, make_solver, write_job
from tests.support.results import assert_close, assert_same_bits, recorded, saved

pytestmark = pytest.mark.usefixtures("folder")

SOLVER = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.04 momentum: 0.5 weight_decay: 0.1 '
ONES = "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 1 } }"
# Its loss is the sum of the squares of two weights.
SQUARES = (
    layer("DummyData", "", "x", ONES)
    + layer("Scale", "x", "w", "scale_param { filler { value: 2 } }")
    + layer("Reduction", "w", "loss", "reduction_param { operation: SUMSQ } loss_weight: 1")
)
POLY = """momentum_policy: "poly" max_momentum: 0.9 momentum_power: 2
    weight_decay_policy: "poly" max_weight_decay: 1 weight_decay_power: 0.5 """
TURBO = "larc: true larc_eta: 4 larc_turbo: true "


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize("fields", [POLY, 'momentum_policy: "opt"', TURBO + POLY])
def test_nvcaffes_policies_follow_its_formulas(fields, engine):
    solver = make_solver(f"{SOLVER} max_iter: 5 {fields}", SQUARES, engine)
    solver.step(5)
    weight, history, cosine = 2.0, 0.0, 0.0
    for done in np.arange(5) / 5:
        momentum, decay, rate = 0.9**2, 0.1, 0.04
        if POLY in fields:
            momentum, decay = 0.5 + 0.4 * done**2, 0.1 + 0.9 * done**0.5
        if TURBO in fields:
            cosine = 0.95 * cosine + 0.05 * np.sign(weight * history)
            rate *= (1 - momentum) * 4 / 2 - 0.9 * cosine
        history = momentum * history + rate * (2 + decay) * weight
        weight -= history
    assert_close(solver.net.nodes[1].layer.blobs[0].data, [weight] * 2)


def test_nvcaffes_policies_resume_to_the_bit():
    write_job(f"{SOLVER} max_iter: 6 snapshot: 3 {TURBO} {POLY}", SQUARES)
    assert train_here("--engine=reference") == 0
    whole = saved("solver_iter_6.caffemodel.h5")
    assert train_here("--engine=reference", "--snapshot=solver_iter_3.solverstate.h5") == 0
    assert_same_bits(saved("solver_iter_6.caffemodel.h5"), whole)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('momentum_policy: "ploy"', 'unknown momentum_policy "ploy"; known: fixed, poly, opt'),
        (f'type: "Adam" {POLY}', "momentum_policy works with the SGD solver only"),
    ],
)
def test_mistaken_policies_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        make_solver(SOLVER + fields, SQUARES)


def data(options="", dialect=""):
    source = f'data_param {{ source: "db" backend: LMDB batch_size: 4 }} {options}'
    return f'dialect: "{dialect}" ' + layer("Data", "", "data label", source)


def test_nvcaffes_training_batch_is_for_all_ranks():
    write_lmdb("db", (datum(np.zeros((1, 2, 2), "u1"), label) for label in range(8)))
    text = data(dialect="nvcaffe")
    second = make_net(text, "reference", rank=1, ranks=2)
    second.forward()
    assert second.blobs["label"].data.tolist() == [2, 3]
    assert make_net(text, "reference", phase=schema.TEST, ranks=2).blobs["label"].shape == (4,)
    with pytest.raises(UserError, match="3 ranks cannot share 4 evenly"):
        make_net(text, "reference", ranks=3)


@pytest.mark.parametrize(("offset", "tests"), [(1, [1, 4, 7]), (-1, [2, 5]), (3, [3, 6])])
def test_intels_test_offset_moves_the_tests(offset, tests, logged, caplog):
    fields = f"max_iter: 7 test_iter: 1 test_interval: 3 test_offset: {offset}"
    solver = make_solver(f"{SOLVER} {fields} test_initialization: false", SQUARES, "reference")
    solver.solve()
    assert list(map(int, re.findall(r"Iteration (\d+), Testing", caplog.text))) == tests
    assert count_tests(solver.param, 8) == len(tests)


def test_intels_pad_surrounds_the_rounded_crop():
    image = noise(6, 6, 3)
    write_lmdb("db", [encoded_datum(image)])
    options = "transform_param { crop_size: 4 pad: 2 mean_value: 100 scale: 0.33 }"
    net = make_net(data(options), phase=schema.TEST)
    assert net.blobs["data"].shape == (4, 3, 8, 8)
    net.forward()
    crop = np.rint((image[1:5, 1:5].transpose(2, 0, 1).astype("f4") - 100) * np.float32(0.33))
    assert_close(net.blobs["data"].data[3], np.pad(crop, ((0, 0), (2, 2), (2, 2))))
    with pytest.raises(UserError, match="pad in transform_param works only in its data layer"):
        preprocessing_of(net.nodes[0].layer.param)


@pytest.mark.parametrize(("count", "size"), [(32, 5), (64, 3), (64, 7), (96, 11)])
def test_intels_gabor_filters(count, size):
    """The fixture has each filter's products with two random ones."""
    filters = np.zeros((count, 3, size, size), np.float32)
    fill(filters, schema.FillerParameter(type="gabor"), 0)
    products = filters.reshape(count, -1) @ draw("gabor", (3 * size * size, 2))
    assert_close(products, recorded("faces_text.npz", "gabor/")[f"{count} {size}"])
    with pytest.raises(UserError, match="the gabor filler has weights of"):
        fill(filters[1:], schema.FillerParameter(type="gabor"), 0)


def write_poses(poses, label=0):
    pixels = datum(np.ones((1, 2, 2), "u1"), label)
    write_lmdb("db", (pixels + schema.Datum(float_data=pose).SerializeToString() for pose in poses))


def test_posenets_labels_are_each_records_floats():
    poses = np.arange(24.0).reshape(8, 3)
    write_poses(poses)
    text = data(dialect="posenet") + learned("InnerProduct", "data", "pose", 3)
    net = make_net(text + layer("EuclideanLoss", "pose label", "loss"), rank=1, ranks=2)
    net.forward()
    assert_close(net.blobs["label"].data, poses[4:, :, None, None])


def test_posenets_records_are_not_read_as_class_0():
    write_poses([[1, 2, 3]])
    with pytest.raises(
        UserError, match=r"3 numbers in float_data, and no label .*--dialect posenet"
    ):
        make_net(data())


def test_floats_beside_real_labels_are_reported(caplog):
    write_poses([[1, 2, 3]], label=1)
    assert make_net(data()).blobs["label"].shape == (4,)
    assert "float_data, which are ignored" in caplog.text


@pytest.mark.parametrize(("pose", "message"), [([1], "has 1 labels"), ([1, np.nan], "not finite")])
def test_a_faulty_pose_names_its_record(pose, message):
    write_poses([[1, 2], pose])
    with pytest.raises(UserError, match=f"00000001.*{message}"):
        make_net(data(dialect="posenet")).forward()
