"""Fields that forks and plugins add to the schema."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2

import mpicaffe as caffe
from mpicaffe.errors import UserError
from mpicaffe.formats import descriptors, proto_text, schema, snapshot_files, wire
from mpicaffe.net import read_net
from tests.support.cases import inputs, layer
from tests.support.nets import make_net
from tests.support.processes import PYTHON, execute, run

pytestmark = pytest.mark.usefixtures("folder")

PROTO = """
syntax = "proto2"; package caffe;
/* Comments { are
   skipped; */ enum Side { LEFT = 0; RIGHT = -1; }
message Outer {  // and this } too
  enum Kind { A = 1; B = 2; };
  message Inner { optional Kind kind = 1 [default = B]; }
  repeated Inner inner = 1;
  optional Side side = 2;
  repeated float values = 3 [packed = true];
  optional string text = 4 [default = "a]; // b", deprecated = true];
  optional double small=5[default=-1e-4];
  optional bool on = 6 [ default = true ];
  optional Outer.Inner one = 7;
}
"""


def described(message):
    return [
        (
            *(field.full_name, field.number, field.type, field.is_repeated, field.is_packed),
            described(field.message_type) if field.message_type else field.default_value,
            field.enum_type and [(value.name, value.number) for value in field.enum_type.values],
        )
        for field in message.fields
    ]


def test_a_text_means_what_it_means_to_protoc():
    Path("a.proto").write_text(PROTO)
    execute([PYTHON, "-m", "grpc_tools.protoc", "-I.", "-oa.desc", "a.proto"])
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString(Path("a.desc").read_bytes()).file
    ours = descriptor_pb2.FileDescriptorProto(name="a.proto", package="caffe")
    proto_text.merge(ours, PROTO.replace("\n", "\r\n"), "a.proto")
    found, expected = (descriptors.definitions(file)["Outer"] for file in (ours, compiled))
    assert described(found.DESCRIPTOR) == described(expected.DESCRIPTOR)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("message A {\n optional int32 a = 1\n}", ':2: cannot read "optional int32 a = 1"'),
        ("message A { required int32 a = 1; }", "optional or repeated"),
        ("optional int32 a = 1;", "cannot read"),
        ("message A {", 'A lacks its closing "}"'),
        ("message A { optional Missing a = 1; }", "Missing"),
        ("message A { optional int32 a = 1 [default = x]; }", "register_fields: .*default"),
        ("message A { optional int32 a = 1 [defualt = 1]; }", "unknown option defualt"),
        ("message A { optional int32 a = 99999999999; }", "register_fields:1: "),
        ("message LayerParameter { optional bool b = 147; }", "that of swish_param"),
        ("message LayerParameter { optional bool name = 1; }", "another type or default"),
        ("message ParamSpec { optional float lr_mult = 3 [default = 2]; }", "type or default"),
    ],
)
def test_a_faulty_text_is_refused_and_changes_nothing(text, cause):
    before = schema.LayerParameter
    with pytest.raises(UserError, match=cause):
        caffe.register_fields(text)
    caffe.register_fields("message ParamSpec { optional float lr_mult = 9 [default = 1.]; }")
    assert schema.LayerParameter is before


PLUGIN = '''
import mpicaffe
from mpicaffe.proto import caffe_pb2

mpicaffe.register_fields("""
    message LayerParameter { optional GainParameter gain_param = 150; }
    message GainParameter {
      optional FillerParameter filler = 1;
      optional string file = 2 [path = true];
    }
""")

@mpicaffe.register_layer("Gain")
class Gain(mpicaffe.Layer):
    def setup(self, bottom, top):
        self.add_parameter(filler=self.param.gain_param.filler)
        self.offset = float(open(self.param.gain_param.file).read())

    def reshape(self, bottom, top):
        top[0].reshape()

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data + self.offset

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += top[0].diff

spec, layers = mpicaffe.NetSpec(), mpicaffe.layers
spec.x = layers.DummyData(shape=dict(dim=1))
spec.y = layers.Gain(spec.x, filler=dict(value=3), file="offset", loss_weight=1)
assert isinstance(spec.to_proto().layer[1].gain_param, caffe_pb2.GainParameter)
open("job/net.prototxt", "w").write(str(spec.to_proto()))
'''


def test_a_plugin_adds_fields():
    Path("job").mkdir()
    Path("plugin.py").write_text(PLUGIN)
    Path("job/offset").write_text("0.5")
    Path("job/s").write_text(
        'net: "net.prototxt" lr_policy: "fixed" base_lr: 1 max_iter: 1 display: 1'
    )
    log = run("train", "job/s", "--plugin=plugin.py", "--engine=reference")
    assert "loss = 3.5" in log and "loss = 2.5" in log


def test_the_forks_fields_reach_net_spec():
    top = caffe.layers.PSROIPooling(group_size=7, loss_param={"normalization": "PRE_FIXED"})
    (made,) = top.to_proto().layer
    assert made.psroi_pooling_param == caffe.proto.caffe_pb2.PSROIPoolingParameter(group_size=7)
    assert made.loss_param.normalization == caffe.params.Loss.PRE_FIXED


@pytest.mark.parametrize("number", [137, 140, 143, 7200, 8266711])
def test_weights_load_whatever_their_layers_options_are(number):
    saved = schema.LayerParameter(name="a", blobs=[{"shape": {"dim": [2]}, "data": [1, 2]}])
    no_message = wire.field(number, [b"\x0a\xff"])
    pieces = wire.field(100, [saved.SerializeToString(), *no_message])
    Path("w.caffemodel").write_bytes(b"".join(pieces))
    assert np.array_equal(snapshot_files.read_weights("w.caffemodel").layers[0].blobs[0], [1, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layer("GSTiling", "x", "y"), r'"GSTiling" \(from the fork Vitis-AI, and not supported\)'),
        (layer("Lstm", "x", "y", "lstm_param {}"), r'"Lstm" \(from .* "lstm_param" \(from .*ocr'),
        ("layers { type: DENSE_CRF }", r'n:1: unknown layer type "DENSE_CRF" \(from .* DeepLab'),
        ("layers { type: CONVOLUTION3D }", r"\(from the fork C3D 1.0"),
        ("layers { type: POOLIN }", 'did you mean "POOLING"'),
    ],
)
def test_what_is_lacking_is_refused_with_its_fork(text, cause):
    Path("n").write_text(text if "layers" in text else inputs(x=[1]) + text)
    with pytest.raises(UserError, match=cause):
        read_net("n")
        make_net(Path("n").read_text())


def test_a_plain_net_loads_none_of_the_forks_code():
    Path("n").write_text(inputs(x=[1]) + layer("Dropout", "x", "y"))
    script = """import sys, mpicaffe
assert mpicaffe.main(["check", "--model=n"]) == 0
loaded = [name for name in sys.modules if name.startswith("mpicaffe.forks.")]
assert loaded and all(name.count(".") == 2 for name in loaded), loaded"""
    execute([PYTHON, "-c", script])
