"""Old syntax, and the fields of NVCaffe and Intel Caffe."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe import main
from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, schema, snapshot_files
from mpicaffe.formats.saved_schema import SavedNet
from mpicaffe.net import read_net
from tests.support.cases import inputs, layer
from tests.support.nets import make_net
from tests.support.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("folder")
OLD = FIXTURES / "old_syntax"


@pytest.mark.parametrize("name", ["v0", "v1"])
def test_old_nets_are_upgraded_as_caffe_does_it(name):
    expected = prototxt.parse(str(OLD / f"{name}.upgraded.prototxt"), schema.NetParameter())
    assert prototxt.read_net(str(OLD / f"{name}.prototxt")) == expected
    assert main(["upgrade_net_proto_text", str(OLD / f"{name}.prototxt"), "new"]) == 0
    assert prototxt.parse("new", schema.NetParameter()) == expected

    old = prototxt.parse(str(OLD / f"{name}.prototxt"), schema.NetParameter())
    Path("old.caffemodel").write_bytes(old.SerializeToString())
    assert main(["upgrade_net_proto_binary", "old.caffemodel", "new"]) == 1  # it exists
    assert main(["upgrade_net_proto_binary", "old.caffemodel", "new", "--overwrite"]) == 0
    assert schema.NetParameter.FromString(Path("new").read_bytes()) == expected


def test_upgrading_keeps_weights_and_solver_fields():
    old = schema.NetParameter(input=["data"])
    old.layers.add(name="ip", type="INNER_PRODUCT").blobs.add(
        num=1, channels=1, height=1, width=2, data=[3, 4]
    )
    Path("old").write_bytes(old.SerializeToString())
    Path("solver").write_text('solver_type: ADAM net: "n"')
    assert main(["upgrade_net_proto_binary", "old", "new"]) == 0
    assert main(["upgrade_solver_proto_text", "solver", "new_solver"]) == 0
    assert snapshot_files.read_weights("new").layers[0].blobs[0].ravel().tolist() == [3, 4]
    assert Path("new_solver").read_text() == 'net: "n"\ntype: "Adam"\n'


def test_hints_get_one_notice(logged):
    Path("n").write_text(
        'engine: "MKL2017" eltwise_mem_sharing: true\n'
        + layer("Data", "", "x", "data_param { cache: true threads: 4 shuffle: true }")
        + layer("ReLU", "x", "y", "relu_param { engine: MKLDNN } split_param { engine: CAFFE }")
        + layer("LRN", "y", "z", "lrn_param { engine: CUDNN k: 2 } forward_type: FLOAT16")
    )
    net = read_net("n")
    assert net.layer[0].data_param.shuffle and net.layer[2].lrn_param.k == 2
    (notice,) = logged.messages
    assert "engine, eltwise_mem_sharing, cache, threads, split_param, forward_type" in notice


def test_all_that_is_missing_is_refused_in_one_message():
    Path("n").write_text(
        layer("Warp", "", "x", "transform_param { whirl { angle: 1 } }")
        + layer("Pooling", "x", "y", "pooling_param { torch_pooling: true kernel_sise: 2 }")
        + layer("Chamfer", "y", "z")
    )
    with pytest.raises(UserError) as refusal:
        read_net("n")
    for part in (
        'type "Warp" at line 1',
        'type "Chamfer" at line 3',
        'no field "whirl" at line 1',
        'no field "torch_pooling" at line 2',
        '"kernel_sise" (did you mean "kernel_size"?) at line 2',
    ):
        assert part in str(refusal.value)
    with pytest.raises(UserError, match=r'unknown layer types "Warp", "Chamfer"'):
        make_net(inputs(x=[1]) + layer("Warp", "x", "y") + layer("Chamfer", "y", "z"))


@pytest.mark.parametrize(("code", "dtype"), [(0, "<f8"), (1, "<f4"), (2, "<f2")])
def test_raw_data_weights(code, dtype):
    net, values = SavedNet(), np.array([[0.5, -2, 3]], dtype)
    blob = net.layer.add(name=b"ip").blobs.add(raw_data_type=code, raw_data=values.tobytes())
    blob.shape.dim.extend(values.shape)
    Path("w").write_bytes(net.SerializeToString())
    assert snapshot_files.read_weights("w").layers[0].blobs[0].tolist() == [[0.5, -2, 3]]
