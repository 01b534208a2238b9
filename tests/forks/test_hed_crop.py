"""HED's Crop: its offsets, and what tells it from Caffe's."""

from pathlib import Path

import pytest
from google.protobuf import text_format

from mpicaffe.core.context import Context
from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema
from mpicaffe.net import Net, read_model
from mpicaffe.net.weights import export_weights
from tests.support.cases import inputs, layer
from tests.support.nets import engine, make_net
from tests.support.segmentation_cases import IMAGES, MASK

pytestmark = pytest.mark.usefixtures("folder")

X = inputs(x=IMAGES)
LABELLED = inputs(x=IMAGES, label=(2, 1, 5, 7))
HED = 'dialect: "hed" '


def side_outputs(pad, stages=5, crop=""):
    """HED's geometry."""
    window = "convolution_param {{ num_output: 1 kernel_size: {} stride: {} pad: {} }}".format
    text = inputs(x=(1, 1, 40, 56)) + layer("Convolution", "x", "s0", window(3, 1, pad))
    text += layer("ReLU", "s0", "s0", name="relu") + layer("Crop", "s0 x", "y0", crop)
    for i in range(1, stages):
        text += layer("Pooling", f"s{i - 1}", f"s{i}", "pooling_param { kernel_size: 2 stride: 2 }")
        text += layer("Deconvolution", f"s{i}", f"up{i}", window(2 * 2**i, 2**i, 0))
        text += layer("Crop", f"up{i} x", f"y{i}", crop)
    return text


def offsets(net):
    crops = [node.layer.param for node in net.nodes if node.layer.param.type == "Crop"]
    return [offset for crop in crops for offset in set(crop.crop_param.offset) or {0}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (side_outputs(35), [34, 35, 36, 38, 42]),  # as ports of HED to BVLC Caffe spell them out
        ('dialect: "bvlc" ' + side_outputs(35), [0] * 5),
        (side_outputs(35, crop="crop_param { offset: 3 }"), [3] * 5),
        (side_outputs(1), [0] * 5),
        ('dialect: "hed" ' + side_outputs(1), [0, 1, 2, 4, 8]),
    ],
    ids=["hed", "asked_not_to", "offsets_given", "no_sign", "asked"],
)
def test_heds_crops_follow_from_the_geometry(text, expected):
    assert offsets(make_net(text, "reference")) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HED + side_outputs(0, stages=1), r"would start at \(-1, -1\)"),
        (HED + LABELLED + layer("Crop", "x label", "y"), 'only back to "x" and "label"'),
        (HED + X + MASK % 2 + layer("Crop", "x small", "y"), "different strides"),
    ],
    ids=["outside", "unrelated", "strides"],
)
def test_what_hed_cannot_line_up_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        make_net(text)


def saved_by_us(text, phase=schema.TRAIN):
    nodes = make_net(text, "reference", phase=phase).nodes
    binaryproto.write_weights("net.caffemodel", export_weights("", nodes))


def saved_by_caffe(text):
    Path("net.caffemodel").write_bytes(
        text_format.Parse(text, schema.NetParameter()).SerializeToString()
    )


def deployed(text):
    Path("deploy.prototxt").write_text(text)
    param = read_model("deploy.prototxt", "", ["net.caffemodel"])
    return offsets(Net(param, Context(engine("reference"), 1)))


PLAIN, PADDED = side_outputs(1, 3), side_outputs(35, 3)
EDGES = layer("ImageLabelmapData", "", "x label")
GIVEN = side_outputs(1, 2, "crop_param { offset: 0 }")
ZEROS, LINED_UP = [0, 0, 0], [0, 1, 2]


@pytest.mark.parametrize(
    ("save", "trained", "deploy", "expected", "warns"),
    [
        (saved_by_caffe, EDGES + PLAIN, PLAIN, LINED_UP, False),
        (saved_by_caffe, EDGES + PADDED, PLAIN, LINED_UP, False),
        (saved_by_caffe, EDGES + PLAIN.replace('"y', '"other'), PLAIN, ZEROS, True),
        (saved_by_caffe, PLAIN, PLAIN, ZEROS, True),
        (saved_by_caffe, PADDED, PADDED, [34, 35, 36], False),
        (saved_by_caffe, EDGES + PLAIN, 'dialect: "bvlc" ' + PLAIN, ZEROS, False),
        (saved_by_caffe, EDGES + PLAIN, GIVEN + layer("Crop", "up1 x", "y2"), ZEROS, False),
        (saved_by_caffe, PLAIN, side_outputs(1, 1), [0], False),
        (saved_by_us, HED + PLAIN, PLAIN, LINED_UP, False),
        (saved_by_us, 'dialect: "bvlc" ' + PLAIN, PLAIN, ZEROS, False),
        (saved_by_us, 'dialect: "bvlc" ' + PADDED, PADDED, ZEROS, False),
        (
            lambda text: saved_by_us(text, schema.TEST),
            'dialect: "bvlc" ' + PLAIN,
            PLAIN,
            ZEROS,
            True,
        ),
    ],
    ids=[
        "heds_weights",
        "heds_weights_of_another_pad",
        "heds_weights_of_another_net",
        "nothing_tells",
        "the_pad_tells",
        "asked",
        "a_crop_param",
        "no_difference",
        "trained_lined_up",
        "trained_at_0",
        "trained_at_0_despite_the_pad",
        "only_saved_at_0",
    ],
)
def test_the_weights_tell_or_the_user_is_told(save, trained, deploy, expected, warns, caplog):
    save(trained)
    assert deployed(deploy) == expected
    assert caplog.text.count('"y2" starts at (0, 0), where HED would start it at (2, 2)') == warns


def test_the_weights_do_not_choose_the_loss():
    saved_by_caffe(EDGES + PLAIN)
    with pytest.raises(UserError, match="--dialect hed or --dialect bvlc"):
        deployed(PLAIN + layer("SigmoidCrossEntropyLoss", "y2 x", "loss"))
