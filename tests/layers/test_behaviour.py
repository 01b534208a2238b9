"""What layers do over several passes, at the edges of their range, and with bad input."""

import tracemalloc

import numpy as np
import pytest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.errors import UserError
from mpicaffe.layers.base import LAYERS
from tests.support.cases import IMAGE, inputs, layer
from tests.support.layer_choices import Case
from tests.support.layer_trials import filled_net, layer_under_test, spoiling
from tests.support.nets import AFTER_FILTER, ENGINES, make_net, parameters
from tests.support.paths import ROOT
from tests.support.results import assert_close


def one_layer(kind, options="", tops="y", **shapes):
    shapes = shapes or {"x": IMAGE}
    return inputs(**shapes) + layer(kind, " ".join(shapes), tops, options, name="tested")


def recurrent_net(kind, steps, streams=2):
    fillers = 'weight_filler { type: "gaussian" } bias_filler { type: "gaussian" }'
    options = f"recurrent_param {{ num_output: 3 {fillers} }}"
    return make_net(one_layer(kind, options, x=(steps, streams, 4), cont=(steps, streams)))


def run_on(net, **values):
    for name, array in values.items():
        net.blobs[name].reshape(*np.shape(array))
        net.blobs[name].data[...] = array
    net.forward()
    return net.blobs["y"].data.copy()


SEQUENCE = np.random.default_rng(0).normal(size=(6, 2, 4))
CONT = np.array([[0, 0], [1, 1], [1, 1], [1, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_sequence_may_span_batches_of_any_length(kind):
    net = recurrent_net(kind, 6)
    whole = run_on(net, x=SEQUENCE, cont=CONT)
    parts = [run_on(net, x=SEQUENCE[t], cont=CONT[t]) for t in np.s_[:1, 1:3, 3:]]
    assert_close(np.concatenate(parts), whole)


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_the_carried_state_is_all_that_a_new_net_needs(kind):
    old, new, fresh = (recurrent_net(kind, 3) for _ in range(3))
    run_on(old, x=SEQUENCE[:3], cont=CONT[:3])
    states = (layer_under_test(net).carried_state() for net in (old, new))
    for saved, restored in zip(*states, strict=True):
        restored[...] = saved
    results = [run_on(net, x=SEQUENCE[3:], cont=CONT[3:]).tobytes() for net in (old, new, fresh)]
    assert results[0] == results[1] != results[2]


def test_the_state_starts_again_when_the_streams_change():
    net, rest = recurrent_net("LSTM", 6), {"x": SEQUENCE[1:, :1], "cont": CONT[1:, :1]}
    run_on(net, x=SEQUENCE, cont=CONT)
    assert_close(run_on(net, **rest), run_on(recurrent_net("LSTM", 5, 1), **rest))


@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
@pytest.mark.parametrize("engine", ENGINES)
def test_layers_after_a_filter_follow_its_changing_batch(engine, visible):
    def net_for(batch, choice, **options):
        text = inputs(x=(batch, *IMAGE[1:]), label=(batch,), mark=(batch,))
        return spoiling(
            make_net(text + layer("Scale", "x", "scaled") + choice + AFTER_FILTER, **options)
        )

    def step(net, **values):
        for name, array in values.items():
            net.blobs[name].data[...] = array
        for blob in parameters(net).values():
            blob.diff[...] = 0
        loss = net.forward()
        net.backward()
        return loss, {key: blob.diff.copy() for key, blob in parameters(net).items()}

    choice = layer("Filter", "scaled label mark", "kept kept_label")
    net = net_for(4, choice, name=engine, visible=visible)
    x, label = np.random.default_rng(0).normal(size=(4, *IMAGE[1:])), np.array([0, 2, 1, 1])
    for rows in ([1, 3], [], [0, 1, 2, 3], [2], [], [0, 1, 3]):
        loss, gradients = step(net, x=x, label=label, mark=np.isin(range(4), rows))
        if not rows:
            assert loss == 0
            assert not any(array.any() for array in gradients.values())
            continue
        plain = net_for(len(rows), choice, name="reference")
        expected, expected_gradients = step(plain, x=x[rows], label=label[rows], mark=1)
        assert loss == pytest.approx(expected, rel=1e-4)
        for key, array in expected_gradients.items():
            assert_close(gradients[key], array, what=key)


@pytest.mark.parametrize("kind", ["Embed", "Parameter", "PReLU", "Deconvolution", "LSTM", "RNN"])
def test_parameter_gradients_add_up_over_passes(kind):
    case = {
        "Embed": Case(kind, "embed_param { input_dim: 3 num_output: 2 }", {"label": [7]}),
        "Parameter": Case(kind, "parameter_param { shape { dim: 3 } }", {}),
        "PReLU": Case(kind, "", {"x": IMAGE}),
        "Deconvolution": Case(
            kind, "convolution_param { num_output: 2 kernel_size: 2 }", {"x": IMAGE}
        ),
    }.get(kind, Case(kind, "recurrent_param { num_output: 2 }", {"x": [3, 2, 4], "mark": [3, 2]}))
    net = filled_net(kind, case)
    net.forward()
    net.backward()
    once = [blob.diff.copy() for blob in layer_under_test(net).blobs]
    net.backward()
    for blob, gradient in zip(layer_under_test(net).blobs, once, strict=True):
        assert gradient.any()
        assert_close(blob.diff, 2 * gradient)


def test_silence_hides_a_blob_and_sends_it_no_gradient():
    text = inputs(x=(2, 4)) + layer("Slice", "x", "y z") + layer("Silence", "z", "", name="hush")
    net = make_net("force_backward: true " + text)
    assert list(net.outputs) == ["y"]
    net.forward()
    net.blobs["y"].diff[...] = net.blobs["z"].diff[...] = 1
    net.backward()
    np.testing.assert_array_equal(net.blobs["x"].diff, [[1, 1, 0, 0]] * 2)


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize(
    ("kind", "values", "slopes"),
    [
        ("Sigmoid", [0, 0.5, 1], [0, 0.25, 0]),
        ("TanH", [-1, 0, 1], [0, 1, 0]),
        ("Swish", [0, 0, 1e4], [0, 0.5, 1]),
        ("BNLL", [0, np.log(2), 1e4], [0, 0.5, 1]),
        ("ELU", [-1, 0, 1e4], [0, 1, 1]),
        ("PReLU", [-2500, 0, 1e4], [0.25, 0.25, 1]),
        ("AbsVal", [1e4, 0, 1e4], [-1, 0, 1]),
    ],
)
def test_huge_zero_and_nan_inputs(kind, values, slopes, engine):
    net = make_net("force_backward: true " + one_layer(kind, x=(1, 4)), engine)
    y = run_on(net, x=[[-1e4, 0, 1e4, np.nan]])
    net.blobs["y"].diff[...] = 1
    net.backward()
    np.testing.assert_allclose(y[0], [*values, np.nan], rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(net.blobs["x"].diff[0, :3], slopes, atol=1e-6)


@pytest.mark.parametrize("kind", ["Power", "Sigmoid", "Swish", "ELU", "Log"])
def test_a_neuron_takes_a_scalar(kind):
    text = inputs(x=(1,)) + layer("Reduction", "x", "sum") + layer(kind, "sum", "y")
    scalar, vector = make_net(text), make_net(one_layer(kind, x=(1,)))
    assert run_on(scalar, x=[0.7]) == pytest.approx(run_on(vector, x=[0.7])[0])


@pytest.mark.parametrize("index", [3, -1, np.nan])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_layer("Embed", "embed_param { input_dim: 3 num_output: 2 }", i=(2,)), "input_dim"),
        (one_layer("BatchReindex", x=(3, 2), i=(2,)), '"x"'),
        (one_layer("HingeLoss", x=(2, 3), i=(2,)), '"x"'),
        (one_layer("MultinomialLogisticLoss", x=(2, 3), i=(2,)), '"x"'),
        (one_layer("InfogainLoss", x=(2, 3), i=(2,), gains=(3, 3)), '"x"'),
    ],
    ids=["Embed", "BatchReindex", "HingeLoss", "MultinomialLogisticLoss", "InfogainLoss"],
)
def test_an_index_out_of_range_is_an_error(text, message, index):
    with pytest.raises(
        UserError, match=f'"tested".* {index} is outside the range 0 to 2 of {message}'
    ):
        run_on(make_net(text), i=[0, index])


def test_an_index_that_needs_a_gradient_is_an_error():
    options = "embed_param { input_dim: 3 num_output: 2 } loss_weight: 1"
    net = make_net(inputs(x=(2, 2)) + layer("Bias", "x", "i") + layer("Embed", "i", "y", options))
    net.forward()
    with pytest.raises(UserError, match='"i" can have no gradient; set propagate_down: false'):
        net.backward()


UNITS = "recurrent_param { num_output: 2 }"
EXPOSED = "recurrent_param { num_output: 2 expose_hidden: true }"
SEQUENCES = {"x": (3, 2, 4), "cont": (3, 2)}
MISTAKES = [
    (one_layer("ArgMax", "argmax_param { top_k: 4 axis: 1 }"), 'from 1 to 3, since "x" is 2x3x6x5'),
    (one_layer("Axpy", a=(2, 4), x=IMAGE, z=IMAGE), '"a" is 2x4, "x" is 2x3x6x5'),
    (one_layer("BatchReindex", x=IMAGE, i=(2, 1)), 'one axis, but .*"i" is 2x1'),
    (one_layer("Bias", x=IMAGE, b=(4,)), "shape 4 does not fit from axis 1"),
    (one_layer("Clip", "clip_param { min: 2 max: 1 }"), "min 2 is above max 1"),
    (one_layer("Clip"), "needs both min and max"),
    (one_layer("ContrastiveLoss", a=(2, 3), b=(2, 3), s=(3,)), "one similarity for each pair"),
    (
        one_layer("Crop", "crop_param { offset: 2 }", x=IMAGE, z=(2, 3, 4, 4)),
        r"\[2, 2\] does not fit",
    ),
    (one_layer("Crop", "crop_param { offset: [0, 0, 0] }", x=IMAGE, z=IMAGE), "each of 2 axes"),
    (one_layer("Crop", x=IMAGE, z=(2, 3)), "too few axes"),
    (
        one_layer("Deconvolution", "convolution_param { num_output: 1 kernel_size: 1 pad: 3 }"),
        "too small",
    ),
    (one_layer("Embed", "embed_param { num_output: 2 }"), "input_dim is missing"),
    (one_layer("Exp", "exp_param { base: 0 }"), "base must be positive"),
    (one_layer("Filter", x=IMAGE, mark=(3,)), 'one value for each sample.*"mark" is 3'),
    (one_layer("Filter", tops="y z", x=IMAGE, mark=(2,)), "one top for each bottom but the last"),
    (one_layer("Flatten", "flatten_param { axis: 3 end_axis: 1 }"), "end_axis 1 is before axis 3"),
    (one_layer("Flatten", tops="x"), "cannot work in place"),
    (one_layer("HingeLoss", x=IMAGE, label=(2, 3)), "needs 2 labels"),
    (one_layer("Im2col", "convolution_param { kernel_size: 6 }"), "too small for the 6x6 kernel"),
    (one_layer("InfogainLoss", x=(2, 3), label=(2,)), "give the matrix"),
    (one_layer("InfogainLoss", x=(2, 3), label=(2,), h=(2, 2)), 'a 3x3 matrix.*"h" is 2x2'),
    (
        one_layer("InfogainLoss", 'infogain_loss_param { source: "absent" }', x=(2, 3), label=(2,)),
        "absent: cannot be read",
    ),
    (one_layer("Interp"), "give height and width"),
    (one_layer("Interp", "interp_param { zoom_factor: 0 }"), "at least 1"),
    (one_layer("Interp", "interp_param { zoom_factor: 2 pad_beg: 1 }"), "can only crop"),
    (one_layer("Interp", "interp_param { zoom_factor: 2 pad_end: -5 }"), "leave nothing"),
    (one_layer("Log", "log_param { base: 1 }"), "no base 1"),
    (one_layer("LSTM", **SEQUENCES), "num_output is missing"),
    (one_layer("LSTM", UNITS, x=(3, 2, 4), cont=(2, 3)), '"x" is 3x2x4, "cont" is 2x3'),
    (one_layer("LSTM", UNITS, **SEQUENCES, z=(3, 5)), "static input of 2x5"),
    (one_layer("LSTM", EXPOSED, **SEQUENCES), "takes 4 or 5 bottoms and 3 top"),
    (one_layer("LSTMUnit", tops="c2 h", c=(1, 2, 3), x=(1, 2, 3), cont=(1, 2)), "1xNx4D"),
    (one_layer("Pooling", "pooling_param { pool: AVE kernel_size: 2 }", "y mask"), "only MAX"),
    (one_layer("Pooling", "pooling_param { ceil_mode: true round_mode: FLOOR }"), "contradict"),
    (one_layer("PReLU", x=(3,)), "two axes or more"),
    (
        one_layer("Reshape", "reshape_param { shape { dim: [7, -1] } }"),
        "2x3x6x5.*cannot become 7x-1",
    ),
    (one_layer("Reshape", "reshape_param { shape { dim: [-1, -1] } }"), "may have one -1"),
    (one_layer("Reshape", "reshape_param { shape { dim: [0, 0] } }", x=(4,)), "no axis to copy"),
    (one_layer("Reshape", "reshape_param { axis: 3 num_axes: 2 }"), "do not fit"),
    (one_layer("RNN", EXPOSED, "y h", **SEQUENCES, h0=(2, 2)), 'states of 1x2x2.*"h0" is 2x2'),
    (one_layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"), "must divide the channels"),
    (one_layer("SigmoidCrossEntropyLoss", x=(2, 3), t=(2,)), '"x" is 2x3, "t" is 2'),
    (one_layer("Slice", tops="y z"), "2 tops must divide axis 1 evenly"),
    (one_layer("Slice", "slice_param { slice_point: 4 }", "y z"), r"\[4\] must rise within axis 1"),
    (one_layer("Slice", "slice_param { slice_point: [1, 2] }", "y z"), "need 1 slice_point"),
    (one_layer("SPP", "spp_param { pyramid_height: 40 }"), "does not divide into 4x4 bins"),
    (one_layer("Softmax", x=(2, 0)), "has no classes"),
    (one_layer("SoftmaxWithLoss", x=(2, 0), label=(2,)), "has no classes"),
    (one_layer("RNN", UNITS, **SEQUENCES, z=(2, 0)), "a bottom is empty"),
    (one_layer("Tile"), "tiles must be given"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistakes_name_the_layer_and_the_cause(text, message):
    with pytest.raises(UserError, match=f'layer "tested" .*{message}'):
        make_net(text, "reference")


def test_depthwise_options_that_its_fork_never_reads_are_reported(logged):
    options = "convolution_param { kernel_size: 3 group: 1 num_output: 8 }"
    assert make_net(one_layer("ConvolutionDepthwise", options)).blobs["y"].shape == (2, 3, 4, 3)
    assert "group is ignored" in logged.text
    assert "num_output is ignored" in logged.text


def test_building_a_net_allocates_no_blobs():
    image, sequences = (64, 8, 512, 512), {"x": (1000, 4096, 8), "cont": (1000, 4096)}
    texts = [
        *(one_layer(kind, x=image) for kind in ("Swish", "PReLU", "MVN", "Flatten", "ArgMax")),
        one_layer("Deconvolution", "convolution_param { num_output: 4 kernel_size: 4 }", x=image),
        one_layer("Im2col", "convolution_param { kernel_size: 3 }", x=image),
        one_layer("Pooling", "pooling_param { kernel_size: 3 }", "y mask", x=image),
        one_layer("SPP", "spp_param { pyramid_height: 3 pool: STOCHASTIC }", x=image),
        one_layer("LSTM", UNITS, **sequences),
    ]
    make_net(texts[0])  # imports
    tracemalloc.start()
    try:
        for text in texts:
            make_net(text)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_the_manual_lists_every_layer_type():
    manual = (ROOT / "docs" / "layers.md").read_text()
    built_in = [name for name in LAYERS if LAYERS[name].__module__.startswith("mpicaffe.")]
    assert len(built_in) > 61
    assert [name for name in built_in if f"`{name}`" not in manual] == []


@pytest.mark.usefixtures("folder")
def test_a_loss_says_that_it_has_no_ignore_label(logged):
    make_net(
        inputs(a=[1], b=[1]) + layer("EuclideanLoss", "a b", "l", "loss_param { ignore_label: 1 }")
    )
    assert "loss_param is ignored: EuclideanLoss does not use it" in logged.text
