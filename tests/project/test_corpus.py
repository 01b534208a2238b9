"""Published models, which lie beside the repository where they are available at all."""

import os
import re
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from google.protobuf import text_format

from mpicaffe.core.context import Context
from mpicaffe.formats import prototxt, schema
from mpicaffe.net import Net, read_net
from mpicaffe.solvers import Solver
from mpicaffe.solvers.snapshots import start_nets
from tests.support.databases import datum, write_lmdb
from tests.support.nets import engine, parameters
from tests.support.paths import CORPUS
from tests.support.processes import execute
from tests.support.results import assert_close

pytestmark = [
    pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the folder of published models"),
    pytest.mark.usefixtures("folder"),
]
DETECTOR = "mobilenet_ssd_train"  # it needs a database of boxes
QUICK = ("mtcnn_det1_deploy", "resnet20_train_val")
SOLVER = 'base_lr: 0.001 lr_policy: "fixed" momentum: 0.9 test_iter: 1 test_interval: 1'
SEGMENTATION_DATA = """
import caffe, numpy as np
class Data(caffe.Layer):
    def setup(self, bottom, top): pass
    def reshape(self, bottom, top):
        top[0].reshape(1, 3, 40, 48)
        top[1].reshape(1, 1, 40, 48)
    def forward(self, bottom, top):
        top[0].data[...] = np.random.default_rng(0).normal(size=top[0].data.shape)
        top[1].data[...] = 1
"""


def models(deploy):
    names = sorted(path.stem for path in CORPUS.glob("*.prototxt"))
    return [
        pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name in names
        if name.endswith("_deploy") == deploy and not name.endswith("_solver") and name != DETECTOR
    ]


def with_fillers(net):
    """Nets that are meant to start from trained weights have none."""
    for layer in net.layer:
        for field, options in layer.ListFields():
            has_weights = field.message_type and hasattr(options, "weight_filler")
            if has_weights and not options.HasField("weight_filler"):
                options.weight_filler.type = "xavier"
        if layer.type == "BatchNorm":
            layer.batch_norm_param.use_global_stats = False
    return net


def on_generated_data(net):
    """The same net, reading two images at a time from files that are made here."""
    random = np.random.default_rng(0)
    if net.HasField("bn_stats_batch_size"):
        net.bn_stats_batch_size = 1
    for index, layer in enumerate(net.layer):
        name, transform = f"data{index}", layer.transform_param
        side = 256 if transform.crop_size > 32 else transform.crop_size or 32
        pixels = random.integers(256, size=(3, 3, side, side), dtype=np.uint8)
        if transform.mean_file:
            transform.mean_file = f"{name}.mean"
            mean = schema.BlobProto(num=1, channels=3, height=side, width=side)
            mean.data.extend(pixels.mean(0).ravel())
            Path(transform.mean_file).write_bytes(mean.SerializeToString())
        if layer.type == "Data":
            write_lmdb(name, map(datum, pixels, range(3)))
            layer.data_param.MergeFrom(schema.DataParameter(source=name, batch_size=2, backend=1))
        elif layer.type == "ImageData":
            cv2.imwrite(f"{name}.jpg", pixels[0].transpose(1, 2, 0))
            Path(name).write_text(f"{name}.jpg 1\n" * 2)
            options = schema.ImageDataParameter(source=name, batch_size=2, root_folder="")
            layer.image_data_param.MergeFrom(options)
        elif layer.type == "HDF5Data":
            with h5py.File(f"{name}.h5", "w") as file:
                for top in layer.top:
                    file[top] = random.random((4, 1, 41, 41))
            Path(name).write_text(f"{name}.h5")
            layer.hdf5_data_param.MergeFrom(schema.HDF5DataParameter(source=name, batch_size=2))
        elif layer.type == "Python":
            options = layer.python_param
            Path(f"{options.module}.py").write_text(f"{SEGMENTATION_DATA}{options.layer} = Data")
    return net


@pytest.mark.parametrize("name", models(deploy=False))
def test_a_training_step(name, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    net = on_generated_data(with_fillers(read_net(str(CORPUS / f"{name}.prototxt"))))
    Path("net.prototxt").write_text(text_format.MessageToString(net))
    solver_file = CORPUS / re.sub("(_fp16)?_train(_val)?$", "_solver.prototxt", name)
    if not solver_file.exists():
        solver_file = Path("solver.prototxt")
        solver_file.write_text(SOLVER)
    shortened = "net=net.prototxt max_iter=1 iter_size=1 test_iter=1 snapshot_prefix=s"
    param = prototxt.read_solver(str(solver_file), shortened.split())
    solver = Solver(param, Context(engine(), 1, visible=()))
    learned = [p.blob for p in solver.net.space.parameters if p.has_gradient and p.lr_mult]
    before = [blob.data.copy() for blob in learned]
    solver.step(1)
    assert all(np.isfinite(blob.data).all() for blob in parameters(solver.net).values())
    changed = [(blob.data != old).any() for blob, old in zip(learned, before, strict=True)]
    assert np.mean(changed) > 0.5


def forward(path, weights=()):
    param = read_net(str(path))
    net = Net(param if weights else with_fillers(param), Context(engine(), 1, visible=()))
    start_nets([net], weights)
    for blob in net.nodes[0].top:
        blob.data = np.random.RandomState(0).uniform(0, 1, blob.shape)
    net.forward()
    return {name: blob.data for name, blob in net.outputs.items()}


@pytest.mark.parametrize("name", models(deploy=True))
def test_a_forward_pass(name):
    for output in forward(CORPUS / f"{name}.prototxt").values():
        assert np.isfinite(output).all() and np.ptp(output) > 0


def test_ssd_is_read():
    net = read_net(str(CORPUS / f"{DETECTOR}.prototxt"))
    assert net.layer[-1].multibox_loss_param.num_classes == 21


@pytest.mark.skipif("CAFFE" not in os.environ, reason="needs CAFFE, a BVLC caffe program")
def test_trained_weights_give_caffes_outputs():
    files = [str(CORPUS / name) for name in ("mtcnn_det1_deploy.prototxt", "mtcnn_det1.caffemodel")]
    script = f"""
import caffe, numpy as np
net = caffe.Net({files[0]!r}, {files[1]!r}, caffe.TEST)
data = np.random.RandomState(0).uniform(0, 1, net.blobs["data"].data.shape)
np.savez("caffe.npz", **net.forward(data=data))
"""
    execute([Path(os.environ["CAFFE"]).with_name("python"), "-c", script])
    expected, actual = np.load("caffe.npz"), forward(files[0], files[1:])
    assert set(actual) == set(expected)
    for name, values in actual.items():
        assert_close(values, expected[name])
