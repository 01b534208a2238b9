"""pycaffe, where it goes beyond or departs from the real one. test_tour.py has the rest."""

import gc
import importlib
import io
import logging
import os
import pickle
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import mpicaffe as caffe
from mpicaffe import UserError
from mpicaffe.engines import devices
from mpicaffe.layers.python_modules import stand_in_for_caffe
from mpicaffe.log import log
from mpicaffe.proto import caffe_pb2
from mpicaffe.pycaffe import settings
from tests.support import cases
from tests.support.nets import make_solver, parameters
from tests.support.processes import PYTHON, execute
from tests.support.results import assert_close, saved

stand_in_for_caffe()
tour = importlib.import_module("tests.support.pycaffe_tour")
L = caffe.layers

RANDOM_NET = """
    layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.01 }
            data_param { source: "train_lmdb" backend: LMDB batch_size: 4 } }
    layer { name: "drop" type: "Dropout" bottom: "data" top: "dropped" }
    layer { name: "score" type: "InnerProduct" bottom: "dropped" top: "score"
            inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
RANDOM_SOLVER = """net: "net.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "step" gamma: 0.5
    stepsize: 2 iter_size: 2 weight_decay: 0.1 clip_gradients: 5 """


@pytest.fixture(autouse=True)
def fresh_settings(folder, monkeypatch):
    monkeypatch.setattr(settings, "_settings", settings._Settings())


def random_solver(options=""):
    tour.write("net.prototxt", RANDOM_NET)
    return caffe.get_solver(tour.write("solver.prototxt", RANDOM_SOLVER + options))


def weights(net):
    return net.params["score"][0].data


def test_importing_starts_nothing_heavy_and_each_public_name_resolves():
    script = """if True:
        import sys, mpicaffe as caffe
        assert "mpicaffe.pycaffe" not in sys.modules
        assert all(getattr(caffe, name) is not None for name in caffe.__all__)
        assert caffe.layers.ReLU().fn.type_name == "ReLU" and callable(caffe.log)
        print(sorted({"mpi4py", "numba", "cv2", "pydot", "skimage", "caffe"} & set(sys.modules)))
    """
    assert execute([PYTHON, "-c", script]).strip() == "[]"


def test_caffes_modules_are_ours_and_our_private_ones_are_not_caffes():
    assert importlib.import_module("caffe.proto.caffe_pb2") is caffe_pb2
    assert importlib.import_module("caffe._caffe").Net is caffe._caffe.Net is caffe.Net
    assert importlib.import_module("caffe.detector").Detector is caffe.Detector
    with pytest.raises(ModuleNotFoundError, match=r"caffe\.solvers"):
        importlib.import_module("caffe.solvers")
    datum = caffe_pb2.Datum(label=3)
    assert pickle.loads(pickle.dumps(datum)) == datum


def test_a_net_spec_gives_deconvolution_the_options_of_a_convolution():
    spec = caffe.NetSpec()
    spec.x = L.Input(shape={"dim": [1, 1, 2, 2]})
    spec.up = L.Deconvolution(spec.x, num_output=3, kernel_size=2, stride=2)
    net = caffe.Net(tour.write("net.prototxt", str(spec.to_proto())), caffe.TEST)
    assert net.blobs["up"].data.shape == (1, 3, 4, 4)


def test_a_net_spec_keeps_an_augmentation_with_default_options():
    steps = {"resized_crop_param": {}, "erasing_param": {}, "distort_param": {}}
    options = L.Data(transform_param=steps).to_proto().layer[0].transform_param
    assert [field.name for field, _ in options.ListFields()] == list(steps)[:2]


def test_a_layers_parameters_have_caffes_type():
    assert type(random_solver().net.params["score"]) is caffe._caffe.BlobVec


def test_a_script_gets_the_weights_that_train_would_whether_it_steps_or_updates_by_hand():
    trained = make_solver(RANDOM_SOLVER, RANDOM_NET, seed=7)
    trained.step(5)
    stepped, by_hand = random_solver("random_seed: 7"), random_solver("random_seed: 7")
    for _ in range(5):
        stepped.step(1)
        by_hand.net.clear_param_diffs()
        for _ in range(2):
            by_hand.net.forward()
            by_hand.net.backward()
        by_hand.apply_update()
    for solver in stepped, by_hand:
        assert (solver.iter, solver.lr) == (5, pytest.approx(0.0025))
        assert_close(weights(solver.net), parameters(trained.net)["score/0"].data, 1e-6)


def test_base_lr_can_be_changed():
    solver = random_solver()
    before = weights(solver.net).copy()
    solver.param.base_lr = 0
    solver.step(2)
    assert (weights(solver.net) == before).all()


def test_solvers_have_pycaffes_classes(logged):
    assert type(random_solver('type: "Nesterov"')) is caffe.NesterovSolver
    solver = caffe.AdamSolver(Path("solver.prototxt"))
    assert isinstance(solver, caffe.SGDSolver) and isinstance(solver, caffe.Solver)
    assert 'type "Nesterov" is ignored by AdamSolver' in logged.text


def test_get_solver_finds_a_registered_type():
    @caffe.register_solver("ScriptedConstant")
    class Constant(caffe.Solver):
        def compute_update(self, gradient, history, rate):
            return np.ones_like(gradient)

    solver = random_solver('type: "ScriptedConstant"')
    solver.step(2)
    assert (solver.net.params["score"][1].data == -2).all()


def test_a_snapshot_is_written_again_after_surgery():
    solver = random_solver()
    for value in 1, 2:
        weights(solver.net)[...] = value
        solver.snapshot()
        assert (saved("solver_iter_0.caffemodel")["score/0"] == value).all()


def test_weights_survive_both_formats_and_reach_kept_arrays():
    net, other = random_solver().net, caffe.Net("net.prototxt", caffe.TEST)
    kept = weights(other)
    for save, load in (net.save, other.copy_from), (net.save_hdf5, other.load_hdf5):
        kept[...] = 0
        save(Path("weights"))
        load(Path("weights"))
        assert (kept == weights(net)).all()
    assert (weights(caffe.Net("net.prototxt", "weights", caffe.TEST)) == kept).all()
    assert Path("weights").read_bytes().startswith(b"\x89HDF")


def test_a_seed_repeats_a_series_of_different_nets_in_its_own_thread():
    def fill():
        series.append(weights(caffe.Net("net.prototxt", caffe.TRAIN)).tobytes())

    tour.write("net.prototxt", RANDOM_NET)
    series = []
    for _ in range(2):
        caffe.set_random_seed(3)
        thread = threading.Thread(target=fill)
        thread.start()
        thread.join()
        fill()
        fill()
    assert series[1:3] == series[4:6]
    assert len(set(series)) == 4


@pytest.mark.skipif(devices.find_device() >= 0, reason="needs a machine without a GPU")
def test_without_a_gpu_a_script_for_one_runs_on_the_cpu(logged):
    caffe.set_device(1)
    caffe.set_mode_gpu()
    solver = random_solver("solver_mode: GPU")
    nccl = caffe.NCCL(solver, caffe.NCCL.new_uid())
    nccl.bcast()
    solver.add_callback(nccl)
    solver.net.after_backward(nccl)
    solver.step(1)
    assert solver.iter == 1
    assert logged.text.count("is ignored") == logged.text.count("set_mode_gpu() is ignored") == 1


def test_a_script_that_starts_its_own_solver_processes_is_told_to_use_mpirun():
    assert (caffe.solver_rank(), caffe.solver_count(), caffe.root_solver()) == (0, 1, True)
    caffe.set_solver_count(2)
    caffe.set_solver_rank(1)
    caffe.set_multiprocess(True)
    assert not caffe.root_solver()
    with pytest.raises(UserError, match=r"solver 1 of 2, but is rank 0 of 1.*mpirun -np 2"):
        random_solver()


def test_init_log_sets_the_level(logged):
    caffe.log("heard")
    caffe.init_log(1)
    caffe.log("silenced")
    assert log.level == logging.WARNING
    assert logged.messages == ["heard"]


def test_a_timer_keeps_its_latest_run():
    timer = caffe.Timer()
    assert timer.ms == 0
    timer.start()
    threading.Event().wait(0.01)
    assert 9 < timer.ms == timer.ms


def test_memory_data_reads_the_arrays_in_place():
    data = L.MemoryData(batch_size=2, channels=1, height=1, width=1, ntop=2)
    net = caffe.Net(tour.write("net.prototxt", caffe.to_proto(*data)), caffe.TEST)
    images, labels = np.zeros((4, 1, 1, 1), np.float32), np.arange(4, dtype=np.float32)
    net.set_input_arrays(images, labels)
    net.forward()
    images += 5
    assert [array.ravel().tolist() for array in net.forward().values()] == [[5, 5], [2, 3]]


def test_layers_after_the_end_need_not_fit_a_new_input_size():
    score = L.InnerProduct(L.ReLU(L.Input(shape={"dim": [1, 4]})), num_output=2)
    net = caffe.Net(tour.write("net.prototxt", score.to_proto()), caffe.TEST)
    net.blobs["Input1"].reshape(1, 9)
    assert net.forward(end="ReLU1")["ReLU1"].shape == (1, 9)
    with pytest.raises(UserError, match="InnerProduct1"):
        net.forward()


def test_forward_gives_an_inner_blob_its_shape_back():
    net = tour.residual_net(caffe.TEST)
    tour.feed(net)
    expected = net.forward()["score"].copy()
    net.blobs["branch"].reshape(1)
    assert_close(net.forward()["score"], expected, 1e-6)


def test_a_pass_may_start_inside_a_fused_step_from_a_blob_of_a_new_size():
    net = tour.residual_net(caffe.TEST, force=False)
    tour.feed(net)
    net.forward(end="conv")
    features, expected = net.blobs["conv"].data[:2].copy(), net.forward()["score"].copy()
    net.blobs["conv"].reshape(*features.shape)
    net.blobs["conv"].data[...] = features
    with pytest.raises(UserError, match="an earlier blob was reshaped"):
        net.forward(start="branch")
    assert_close(net.forward(start="relu")["score"], expected[:2])
    assert_close(net.forward()["score"], expected)


def test_deleting_a_net_frees_its_memory_at_once():
    net = tour.residual_net()
    net.forward()
    memory = [weakref.ref(blob.data.base) for blob in (net.blobs["sum"], net.params["conv"][0])]
    gc.disable()
    try:
        del net
        assert [reference() is None for reference in memory] == [True, True]
    finally:
        gc.enable()


def test_forward_all_lists_a_scalar_for_each_batch():
    net = tour.residual_net(caffe.TEST, loss=True)
    results = net.forward_all(["score"], data=tour.noise(1, 6, 3, 6, 6), label=[0, 1, 2] * 2)
    assert (results["loss"].shape, results["score"].shape) == ((2,), (6, 3))


def test_backward_after_a_solvers_fused_pass():
    solver = caffe.SGDSolver(tour.solver_file(""))
    solver.param.base_lr = 0
    net = tour.set_weights(solver.net)
    tour.feed(net)
    solver.step(1)
    after_step = net.backward(["conv"])["conv"].copy()
    with pytest.raises(UserError, match=r"fused.*call forward\(\)"):
        net.backward(end="scale")
    net.forward()
    assert_close(after_step, net.backward(["conv"])["conv"])


@pytest.mark.parametrize("name", sorted(cases.LAYER_CASES.keys() - set(cases.FORWARD_ONLY)))
def test_backward_out_of_turn_is_refused_or_right(name):
    def gradients():
        for output in net.outputs:
            net.blobs[output].diff[...] = tour.noise(2, *net.blobs[output].shape, 1)[..., 0]
        return {key: diff.copy() for key, diff in net.backward().items()}

    text = f"force_backward: true {cases.LAYER_CASES[name]}"
    net = caffe.Net(tour.write("net.prototxt", text), caffe.TRAIN)
    for blob in (*(net.blobs[name] for name in net.inputs), *net._parameters()):
        blob.data[...] = np.random.RandomState(1).randint(1, 3, blob.shape)
    results = []
    with suppress(UserError):
        results.append(gradients())
    net.forward()
    expected = gradients()
    net.reshape()
    for result in (*results, gradients()):
        for key, diff in expected.items():
            assert_close(result[key], diff, what=key)


def reshaped(net, blob, *shape):
    net.forward()
    blob.reshape(*shape)
    return net


MISTAKES = {
    'no layer "conw" .did you mean "conv"': lambda net: net.forward(end="conw"),
    'no blob "pol" .did you mean "pool"': lambda net: net.forward(["pol"]),
    "give a list of blobs": lambda net: net.forward("pool"),
    "give every input": lambda net: net.forward(dta=np.zeros(1)),
    "is 4x3x6x6, but the array is 1x3x6x6": lambda net: net.forward(data=np.zeros((1, 3, 6, 6))),
    "is 4x3x6x6, but the array is 4x6x6x3": lambda net: net.forward(data=np.zeros((4, 6, 6, 3))),
    "give arrays for the net's inputs": lambda net: net.forward_all(),
    "equally many": lambda net: net.forward_backward_all(data=[1], score=[1, 2]),
    "numbered from 0 to 11": lambda net: net._forward(0, 12),
    r"call forward\(\) before": lambda net: net.backward(),
    "its blobs were reshaped": lambda net: reshaped(net, net.blobs["data"], 1, 3, 2, 2).backward(),
    "must stay 5x3x3x3": lambda net: reshaped(net, net.params["conv"][0], 1).forward(),
    "first layer is a MemoryData": lambda net: net.set_input_arrays(np.zeros(1), np.zeros(1)),
    'cannot share the layer "score"': lambda net: net.share_with(random_solver().net),
    "absent: cannot be read": lambda net: net.copy_from("absent"),
    "absent/net: cannot be written": lambda net: net.save("absent/net"),
    "needs a phase": lambda net: caffe.Net("residual.prototxt", "weights.caffemodel"),
    "stages must be a list": lambda net: caffe.Net("residual.prototxt", caffe.TEST, stages="a"),
    "absent.png: cannot be read": lambda net: caffe.io.load_image("absent.png"),
    "not a readable image": lambda net: caffe.io.load_image(io.BytesIO(b"text")),
    "cannot crop 4x4": lambda net: caffe.io.oversample([np.zeros((3, 5, 1))], (4, 4)),
    'did you mean "data"': lambda net: caffe.io.Transformer({"data": ()}).set_raw_scale("dat", 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_an_exception_that_names_it(message):
    with pytest.raises(UserError, match=message):
        MISTAKES[message](tour.residual_net())


def test_net_spec_names_mistakes_and_has_no_limit_on_depth():
    spec = caffe.NetSpec()
    spec.data = top = L.Input()
    with pytest.raises(AttributeError, match=r'no option "num_outputs" .did you mean "num_output"'):
        L.Convolution(top, num_outputs=1).to_proto()
    with pytest.raises(AttributeError, match='did you mean "data"'):
        _ = spec.dta
    with pytest.raises(TypeError, match="ReLU input 0 is not a Top"):
        L.ReLU("data")
    for _ in range(3000):
        top = L.ReLU(top)
    assert top.to_proto().layer[-1].name == "ReLU3000"


def test_preprocess_leaves_its_argument_alone_and_a_grey_image_comes_back():
    transformer = caffe.io.Transformer({"data": (1, 1, 2, 3)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_mean("data", np.ones((2, 3)))
    image = tour.noise(1, 2, 3, 1)
    prepared = transformer.preprocess("data", image)
    assert_close(prepared[0], tour.noise(1, 2, 3) - 1)
    assert_close(transformer.deprocess("data", prepared), image)


def test_a_detector_shows_the_context_and_the_mean_beyond_the_image():
    tour.residual_net(caffe.TEST).save("weights")
    options = {"mean": np.array([2.0, 4, 6]), "raw_scale": 2, "channel_swap": (2, 1, 0)}
    detector = caffe.Detector("residual.prototxt", "weights", context_pad=1, **options)
    crop = detector.crop(np.full((20, 20, 3), 9, np.float32), [0, 8, 7, 15])
    assert crop.shape == (6, 6, 3)
    assert (crop[0] == [3, 2, 1]).all() and (crop[1:] == 9).all()


@pytest.mark.slow
def test_a_type_checker_sees_the_lazy_names():
    pytest.importorskip("mypy")
    script = """import mpicaffe as caffe
from mpicaffe.proto import caffe_pb2
net = caffe.Net("net", caffe.TEST)
caffe.log(str(caffe.layers.ReLU()))
reveal_type((net.inputs, caffe.get_solver("").iter, caffe_pb2.Datum().data, caffe.io.load_image))
caffe.Nett
"""
    environment = os.environ | {"MYPYPATH": str(Path(caffe.__file__).parents[1])}
    argv = [PYTHON, "-m", "mypy", "--follow-imports=silent", tour.write("script.py", script)]
    output = execute(argv, status=1, env=environment).replace("builtins.", "")
    assert "tuple[list[str], int, bytes, def (filename" in output
    assert output.count("error:") == output.count('has no attribute "Nett"') == 1
