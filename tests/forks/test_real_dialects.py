"""The real forks together, where a layer type is in several of them or in Caffe too."""

import tomllib
from importlib.resources import files

import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.net import dialects
from mpicaffe.optim.schedule import Schedule
from mpicaffe.tools.onnx_export import build_model
from tests.support.cases import inputs, layer
from tests.support.nets import make_net
from tests.support.results import assert_close

NORMALIZE = layer("Normalize", "x", "y")
PYTHON = layer("Python", "x", "y", 'python_param { module: "mine" }')
FCN = layer("Convolution", "x", "c", "convolution_param { kernel_size: 3 pad: 100 }")
FCN += layer("Crop", "c x", "y")
LOSS = layer("SigmoidCrossEntropyLoss", "y label", "loss")


def settled(text):
    net = text_format.Parse(text, schema.NetParameter())
    dialects.settle(net, net.layer)
    return net.layer


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        (NORMALIZE + layer("Gather", "y", "z"), "tsn"),
        (NORMALIZE + layer("Flip", "y", "z"), "amsoftmax"),
        (NORMALIZE + layer("Permute", "y", "z"), "ssd"),
        (layer("Normalize", "x", "y", "norm_param {}") + 'dialect: "tsn"', "ssd"),
        (PYTHON, ""),
        (PYTHON + layer("PSROIPooling", "x y", "z"), "rcnn"),
        (LOSS + layer("ImageLabelmapData", "", "x label") + FCN, "hed"),
        (LOSS + FCN + 'dialect: "hed"', "hed"),
        (LOSS + FCN + 'dialect: "bvlc"', ""),
    ],
)
def test_the_first_layers_dialect(text, dialect):
    assert settled(text)[0].dialect == dialect


def test_a_nets_form_does_not_change_its_loss():
    with pytest.raises(UserError, match="--dialect hed or --dialect bvlc"):
        settled(FCN + LOSS)


def test_one_crop_param_shows_that_a_net_is_not_heds():
    assert settled(FCN)[1].crop_param.offset == [99, 99]
    mixed = settled(FCN + layer("Crop", "c x", "z", "crop_param { offset: 3 }"))
    assert not mixed[1].HasField("crop_param")


@pytest.mark.parametrize("shape", [(3, 4, 2, 5), (3, 4)])
def test_tsns_normalize_is_over_whole_samples(shape):
    net = make_net('dialect: "tsn" force_backward: true ' + inputs(x=shape) + NORMALIZE)
    x, dy = np.random.default_rng(0).normal(size=(2, 3, np.prod(shape[1:]))).astype(np.float32)
    x[0] *= 1e-4  # where AMSoftmax's eps would show
    net.blobs["x"].data[...] = x.reshape(shape)
    net.forward()
    net.blobs["y"].diff[...] = dy.reshape(net.blobs["y"].shape)
    norms = np.linalg.norm(x, axis=1, keepdims=True)
    y = x / norms
    assert_close(net.blobs["y"].data.reshape(3, -1), y)
    net.backward()
    slope = dy - y * (y * dy).sum(axis=1, keepdims=True)
    assert_close(net.blobs["x"].diff.reshape(3, -1) * norms, slope)
    session = onnxruntime.InferenceSession(build_model(net).SerializeToString())
    assert_close(session.run(None, {"x": x.reshape(shape)})[0].reshape(3, -1), y)


def test_a_forks_rate_policy_is_refused_with_its_fork():
    with pytest.raises(UserError, match=r'"plateau" \(from the fork SSD or Intel Caffe, and not'):
        Schedule(schema.SolverParameter(lr_policy="plateau"))


def test_origins_has_no_type_or_options_that_are_built_in():
    origins = tomllib.loads((files("mpicaffe.forks") / "origins.toml").read_text("utf-8"))
    built_in = {*dialects.layer_types(), *schema.LayerParameter.DESCRIPTOR.fields_by_name}
    built_in.update(schema.V1LayerParameter.LayerType.keys())
    assert not built_in.intersection(" ".join(origins.values()).split())
