"""The layers of R-CNN and R-FCN, against results recorded from the forks' code."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.net.run.graphs import GraphSegment
from mpicaffe.net.run.training import TrainingPass
from mpicaffe.tools.onnx_export import build_model
from tests.forks import rcnn_cases
from tests.forks.rcnn_cases import results
from tests.support import gpu_checks
from tests.support.cases import inputs, layer, learned
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_close, recorded, saved

POOLINGS = [name for name in rcnn_cases.NAMES if "pooling" in name]
ZF_DROPOUT = "dropout_param { dropout_ratio: 0.25 scale_train: false }"


def assert_recorded(name, found):
    expected = recorded("rcnn.npz", f"{name}/")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert_close(found[key], array, what=key)


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize("name", rcnn_cases.NAMES)
def test_layers_match_the_forks(name, engine):
    case = rcnn_cases.draw(name)
    assert_recorded(name, results(case, make_net(case.text(), engine)))


@needs_compiler
@pytest.mark.parametrize("name", rcnn_cases.NAMES[2 :: rcnn_cases.DRAWS])
def test_layers_match_the_forks_on_a_device(name):
    case = rcnn_cases.draw(name)
    net = gpu_checks.build(case.text(), gpu_checks.engine("float32"))
    assert_recorded(name, results(case, net))


@needs_compiler
@pytest.mark.slow
def test_graphs_are_recorded_around_the_pooling():
    ones = "data_filler { value: 1 } data_filler { value: 0 } data_filler { value: 1 }"
    shapes = "shape { dim: [1, 2, 4, 4] } shape { dim: [3, 5] } shape { dim: [3, 4] }"
    text = (
        layer("DummyData", "", "x rois targets", f"dummy_data_param {{ {shapes} {ones} }}")
        + learned("Convolution", "x", "maps", 8, "kernel_size: 1")
        + layer("ROIPooling", "maps rois", "y", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }")
        + layer("Dropout", "y", "y", ZF_DROPOUT, name="drop")
        + learned("InnerProduct", "y", "box", 4)
        + layer("SmoothL1Loss", "box targets", "loss", "loss_weight: 1")
    )
    eager, replayed = (gpu_checks.build(text, gpu_checks.engine("float32"), ()) for _ in "ab")
    passes, to_host = TrainingPass(replayed, lambda span: True), eager.context.engine.to_host
    for _ in range(6):
        for net in (eager, replayed):
            net.space.claim()
            net.space.clear_gradients()
        assert float(passes.run(lambda span: None)) == pytest.approx(eager.forward())
        eager.backward(lambda span: None)
        assert_close(to_host(replayed.space.gradients), to_host(eager.space.gradients))
    graphs = [each for each in passes.segments if isinstance(each, GraphSegment)]
    assert len(graphs) == 2 and all(each.is_recorded for each in graphs)


@pytest.mark.parametrize("name", ["roi_pooling-3", "psroi_pooling-2"])
def test_threads_and_changing_shapes_change_no_bit(name):
    case, random = rcnn_cases.draw(name), np.random.RandomState(0)
    shared = make_net(case.text(), threads=3)
    for count in (3, 1500, 0, 40):
        case.bottoms["rois"] = rcnn_cases.rois(random, count, 2, 25)
        case.bottoms["maps"] = random.normal(
            size=(2, case.bottoms["maps"].shape[1], 9, 4 + count % 7)
        )
        found, expected = results(case, shared), results(case, make_net(case.text()))
        assert all(np.array_equal(found[key], array) for key, array in expected.items())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roi_pooling-3", "psroi_pooling-2"])
def test_pooling_in_double_precision(name):
    case = rcnn_cases.draw(name)
    assert_recorded(name, results(case, make_net(case.text(), dtype="float64")))


@pytest.mark.parametrize("name", ["roi_pooling-1", "psroi_pooling-1"])
@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [(0, 2, "image, from 0 to 1"), (0, -1, "image, from 0 to 1"), (3, np.nan, "is not finite")],
)
def test_a_bad_roi_is_named(name, column, value, cause):
    case = rcnn_cases.draw(name)
    case.bottoms["rois"][4, column] = value
    with pytest.raises(UserError, match=f'layer "y" .*RoI 4 of "rois", .*{cause}'):
        results(case, make_net(case.text()))


@pytest.mark.parametrize("name", ["roi_pooling-1", "psroi_pooling-1"])
def test_enormous_rois_stay_inside_the_map(name):
    case = rcnn_cases.draw(name)
    case.bottoms["rois"][:3, 1:] = [[-3e38, -3e38, 3e38, 3e38], [0, 0, 1e12, 1e12], [9e9, 0, 0, 0]]
    assert all(np.isfinite(array).all() for array in results(case, make_net(case.text())).values())


@pytest.mark.parametrize(
    ("kind", "options", "shapes", "cause"),
    [
        ("ROIPooling", "", [(1, 2, 3, 3), (2, 5)], "pooled_h and a pooled_w above 0"),
        (
            "ROIPooling",
            "roi_pooling_param { pooled_h: 1 pooled_w: 1 }",
            [(1, 2, 3, 3), (2, 4)],
            "five",
        ),
        (
            "PSROIPooling",
            "psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 1 }",
            [(1, 9, 3, 3), (2, 5)],
            "= 18 channels",
        ),
        ("SmoothL1Loss", "loss_weight: 1", [(2, 4), (2, 4), (4, 2)], "one shape"),
        ("SoftmaxWithLoss", "loss_param { normalization: PRE_FIXED }", [(2, 4), (2,)], "R-FCN"),
    ],
)
def test_what_does_not_fit_is_refused(kind, options, shapes, cause):
    named = dict(zip("abc", shapes, strict=False))
    with pytest.raises(UserError, match=cause):
        make_net(inputs(**named) + layer(kind, " ".join(named), "y", options))


def test_a_nan_loss_counts_as_hardest():
    case = rcnn_cases.draw("box_annotator-0")
    easiest = case.bottoms["losses"].argmin()
    case.bottoms["losses"][easiest] = np.nan
    assert results(case, make_net(case.text()))["y"][easiest] == case.bottoms["labels"][easiest]


def test_smooth_l1_has_no_weight_unless_given_one(caplog):
    net = make_net(
        inputs(a=(2, 4), b=(2, 4)) + layer("SmoothL1Loss", "a b", "y", 'dialect: "rcnn"')
    )
    net.blobs["a"].data[...] = 1
    assert net.forward() == 0 and net.blobs["y"].data == 2
    assert "trains nothing" in caplog.text


@pytest.mark.parametrize(("phase", "values"), [(schema.TRAIN, {0, 1}), (schema.TEST, {0.75})])
def test_scale_train_moves_the_factor_to_the_test(phase, values):
    text = "force_backward: true " + inputs(x=(4, 50)) + layer("Dropout", "x", "y", ZF_DROPOUT)
    net = make_net(text, phase=phase)
    net.blobs["x"].data[...] = 1
    net.forward()
    net.blobs["y"].diff[...] = 1
    net.backward()
    assert set(net.blobs["y"].data.round(6).ravel()) == values
    assert np.array_equal(net.blobs["x"].diff, net.blobs["y"].data)


def exported(text):
    model = build_model(make_net(text, "reference", phase=schema.TEST))
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("name", POOLINGS)
def test_exported_pooling_matches_the_forks(name):
    case = rcnn_cases.draw(name)
    # As in the projects' deploy nets, which declare one image and one RoI.
    declared = replace(case, bottoms={key: array[:1] for key, array in case.bottoms.items()})
    (found,) = exported(declared.text()).run(None, case.bottoms)
    assert_close(found, recorded("rcnn.npz", f"{name}/")["y"])


def test_exported_dropout_scales():
    model = exported(inputs(x=(1, 2)) + layer("Dropout", "x", "y", ZF_DROPOUT))
    assert model.run(None, {"x": np.float32([[4, 8]])})[0].tolist() == [[3, 6]]


PYTHON_LAYERS = """
import caffe
import numpy as np

class Images(caffe.Layer):
    def setup(self, bottom, top):
        self.random = np.random.RandomState(int(self.param_str_))
        top[0].reshape(1, 3, 9, 9)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[0].reshape(1, 3, *self.random.randint(8, 12, 2))
        top[0].data[...] = self.random.normal(size=top[0].data.shape)

class Proposals(caffe.Layer):
    def setup(self, bottom, top):
        assert self.phase == 0
        self.most = {"TRAIN": 9, "TEST": 1}[str(self.phase)]
        self.fill(top, 1)

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        self.fill(top, np.random.randint(5, self.most))

    def backward(self, top, propagate_down, bottom):
        pass

    def fill(self, top, count):
        boxes = np.sort(np.random.uniform(0, 8, (count, 5))) * [0, 1, 1, 1, 1]
        drawn = [np.random.randint(2, size=shape) for shape in (count, (count, 4), (count, 4))]
        for blob, array in zip(top, [boxes, *drawn]):
            blob.reshape(*array.shape)
            blob.data[...] = array
"""


def detector():
    def python(name, bottoms, tops):
        options = f'python_param {{ module: "rcnn_layers" layer: "{name}" param_str: "3" }}'
        return layer("Python", bottoms, tops, options)

    ps = "psroi_pooling_param { output_dim: 4 group_size: 2 spatial_scale: 1 }"
    kept = "box_annotator_ohem_param { roi_per_img: 3 }"
    fixed = "loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 3 } loss_weight: 1"
    unweighted, stop = "loss_weight: [0, 0{}]", "propagate_down: [true, false{}] "
    return (
        python("Images", "", "data")
        + learned("Convolution", "data", "maps", 16, "kernel_size: 3 pad: 1")
        + python("Proposals", "maps", "rois labels targets weights")
        + layer("ROIPooling", "maps rois", "pool", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }")
        + layer("Dropout", "pool", "pool", ZF_DROPOUT, name="drop")
        + learned("InnerProduct", "pool", "score", 2)
        + layer("PSROIPooling", "maps rois", "votes", ps)
        + layer("Pooling", "votes", "box", "pooling_param { pool: AVE kernel_size: 2 }")
        + layer("SoftmaxWithLossOHEM", "score labels", "a b c", unweighted.format(", 0"))
        + layer("SmoothL1LossOHEM", "box targets weights", "d e", unweighted.format(""))
        + layer("Reshape", "c", "c4", "reshape_param { shape { dim: [-1, 1, 1, 1] } }")
        + layer("Eltwise", "c4 e", "each", "propagate_down: [false, false]")
        + layer("BoxAnnotatorOHEM", "rois each labels weights", "hard hard_weights", kept)
        + layer("Silence", "a b d", "", name="silence")
        + layer(
            "SoftmaxWithLoss",
            "score hard",
            "loss",
            stop.format("") + "loss_param { ignore_label: -1 }",
        )
        + layer(
            "SmoothL1LossOHEM",
            "box targets hard_weights",
            "loss_box",
            stop.format(", false") + fixed,
        )
    )


@pytest.mark.slow
def test_two_ranks_train_a_detector_as_one_process_does():
    Path("rcnn_layers.py").write_text(PYTHON_LAYERS)
    solver = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.05 random_seed: 1 max_iter: 4'
    write_job(solver, detector())
    train = "train", "solver.prototxt", "--engine=reference"
    run(*train, "--set=max_iter=0", "--set=snapshot_prefix=start")
    run(*train, "--set=iter_size=2", "--set=snapshot_prefix=one")
    run(*train, "--set=snapshot_prefix=two", ranks=2)
    start, one, two = (
        saved(f"{n}.caffemodel.h5") for n in ("start_iter_0", "one_iter_4", "two_iter_4")
    )
    for key, array in one.items():
        assert_close(two[key], array, 1e-5, key)
        assert abs(array - start[key]).max() > 1e-3


def test_only_their_python_layers_get_a_named_phase():
    Path("rpn").mkdir()
    Path("rpn/named.py").write_text(PYTHON_LAYERS)
    Path("unnamed.py").write_text(PYTHON_LAYERS.replace("param_str_", "param_str"))
    for module, phase in (("rpn.named", "TEST"), ("unnamed", "1")):
        options = f'python_param {{ module: "{module}" layer: "Images" param_str: "3" }}'
        net = make_net(layer("Python", "", "data", options), phase=schema.TEST)
        assert str(net.nodes[0].layer.instance.phase) == phase
