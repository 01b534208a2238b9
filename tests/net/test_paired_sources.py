"""Sources that supply each other's targets stay aligned, and independent ones stay free."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from tests.support.cases import layer, learned
from tests.support.data_cases import database, hdf5_data, image_data
from tests.support.data_files import batches, noise, write_hdf5, write_image_list
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net

PIXELS = noise(12, 1, 8, 8)
CROP = "crop_size: 4 mirror: true"
GAP = layer("EuclideanLoss", "x y", "gap")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {"a": PIXELS, "b": PIXELS, "short": PIXELS[:11]}.items():
        write_lmdb(name, map(datum, pixels, np.arange(12) % 3))
    write_image_list("list.txt", PIXELS[:, 0])


def source(name, tops, transform="", options="", batch=4):
    return database(name, f"batch_size: {batch} {options}", transform, tops)


def listed(tops, transform="", options=""):
    return image_data("list.txt", f"batch_size: 4 is_color: false {options}", transform, tops)


def rows(top, array, batch=4):
    write_hdf5(f"{top}.h5", **{top: array.astype("f4")})
    Path(f"{top}.txt").write_text(f"{top}.h5")
    return hdf5_data(f"{top}.txt", f"batch_size: {batch}", top)


def convolution(bottom, top):
    return learned("Convolution", bottom, top, 1, "kernel_size: 1")


def classifier(bottom, label, name="scores"):
    scores = learned("InnerProduct", bottom, name, 3)
    return scores + layer("SoftmaxWithLoss", f"{name} {label}", f"{name}_loss")


def concat(bottoms, top, axis):
    return layer("Concat", bottoms, top, f"concat_param {{ axis: {axis} }}")


def python(bottoms, tops, options=""):
    Path("anything.py").write_text(
        "import mpicaffe\n"
        "class Anything(mpicaffe.Layer):\n"
        "    def reshape(self, bottom, top):\n"
        "        for source, target in zip(bottom, top): target.reshape(*source.shape)\n"
        "    def forward(self, bottom, top): pass\n"
    )
    options += ' python_param { module: "anything" layer: "Anything" }'
    return layer("Python", bottoms, tops, options)


def agree(net, first="x", second="y"):
    same = []
    for _ in range(7):
        net.forward()
        same.append(np.array_equal(net.blobs[first].data, net.blobs[second].data))
    return all(same)


@pytest.mark.parametrize(
    "transform",
    [
        CROP,
        f"{CROP} random_aspect_ratio_param {{}}",
        f"{CROP} resized_crop_param {{}}",
        f"{CROP} crop_pad: 2",
        f"{CROP} img_rand_resize_lower: 5 img_rand_resize_upper: 12",
    ],
)
@pytest.mark.parametrize("phase", [schema.TRAIN, schema.TEST])
def test_image_and_target_get_the_same_geometry(transform, phase):
    text = source("a", "x", transform, "shuffle: true") + listed("y", transform, "shuffle: true")
    assert agree(make_net(text + GAP, phase=phase, rank=1, ranks=2))


def test_three_sources_are_aligned_through_the_layers_between_them():
    text = source("a", "x", CROP) + listed("depth", CROP) + source("b", "y", CROP)
    text += concat("x depth", "both", 1) + convolution("both", "map")
    net = make_net(text + layer("EuclideanLoss", "map y", "gap"))
    assert agree(net) and agree(net, "x", "depth")


def test_the_first_source_that_draws_keeps_the_numbers_that_it_has_alone():
    text = source("b", "unused label") + source("a", "x", CROP)
    alone = batches(make_net(text), 3, "x")
    paired = make_net(text + listed("y", CROP) + GAP + classifier("x", "label"))
    np.testing.assert_array_equal(batches(paired, 3, "x"), alone)


def test_one_source_read_twice_gives_two_views_unless_one_is_the_target():
    text = source("a", "x", CROP) + source("a", "y", CROP)
    views = learned("InnerProduct", "x", "u", 16) + learned("InnerProduct", "y", "v", 16)
    assert not agree(make_net(text + views + layer("EuclideanLoss", "u v", "gap")))
    flat = layer("Flatten", "y", "flat") + layer("EuclideanLoss", "u flat", "gap")
    assert agree(make_net(text + views + flat))


def test_a_smaller_target_with_the_same_margin_stays_centred():
    write_lmdb("inner", map(datum, PIXELS[..., 1:-1, 1:-1]))
    text = source("a", "whole", "crop_size: 6 mirror: true") + source("inner", "y", CROP)
    crop = layer("Crop", "whole y", "x", "crop_param { offset: 1 }")
    assert agree(make_net(text + crop + GAP))


def other_size():
    write_lmdb("small", map(datum, PIXELS[..., :6, :6]))
    return source("small", "y", CROP)


OUT_OF_STEP = {
    "short has 11 records and a 12": lambda: source("a", "x") + source("short", "y"),
    "only one of the two has shuffle": lambda: source("a", "x") + listed("y", "", "shuffle: true"),
    "they differ in rand_skip": lambda: source("a", "x") + listed("y", "", "rand_skip: 5"),
    "in batches of 2 and 4": lambda: (
        source("a", "x")
        + source("b", "half", batch=2)
        + layer("Tile", "half", "y", "tile_param { axis: 0 tiles: 2 }")
    ),
    "mirror is none here, and true there": lambda: (
        source("a", "x", "mirror: true") + rows("y", PIXELS[:, 0])
    ),
    "crop leaves is none here, and 4x4 there": lambda: (
        source("a", "x", "crop_size: 4") + rows("y", PIXELS[..., :4, :4])
    ),
    "crop leaves is 2x2 here, and 4x4 there": lambda: source("a", "x", CROP) + other_size(),
    "a random resize is .*0.5.* here, and .*0.08.* there": lambda: (
        source("a", "x", CROP + " random_aspect_ratio_param { min_area_ratio: 0.08 }")
        + source("b", "y", CROP + " random_aspect_ratio_param { min_area_ratio: 0.5 }")
    ),
}


@pytest.mark.parametrize("fault", OUT_OF_STEP)
def test_pairs_that_would_drift_apart_are_refused(fault):
    text = OUT_OF_STEP[fault]() + convolution("x", "map") + layer("EuclideanLoss", "map y", "gap")
    with pytest.raises(UserError, match=f'with those of layer "x" in layer "gap" .*{fault}'):
        make_net(text)


PAIRINGS = {
    "labels": lambda: classifier("x", "y_label"),
    "two streams": lambda: concat("x y", "both", 1) + classifier("both", "x_label"),
    "a loss made of parts": lambda: convolution("x", "map") + layer("Eltwise", "map y", "gap"),
    "two embeddings": lambda: features() + layer("EuclideanLoss", "u v", "gap"),
    "a Python loss": lambda: convolution("x", "map") + python("map y", "gap", "loss_weight: 1"),
    "a Python loss on two heads": lambda: (
        convolution("x", "map") + convolution("x", "edges") + python("map edges y", "gap")
    ),
    "a Python augmentation": lambda: python("x y", "u v") + layer("EuclideanLoss", "u v", "gap"),
}


@pytest.mark.parametrize("kind", PAIRINGS)
def test_pairs_are_found_in_the_graph(kind):
    with pytest.raises(UserError, match="short has 11 records and a 12"):
        make_net(source("a", "x x_label") + source("short", "y y_label") + PAIRINGS[kind]())


def features():
    return learned("InnerProduct", "x", "u", 3) + learned("InnerProduct", "y", "v", 3)


INDEPENDENT = {
    "two tasks": lambda: classifier("x", "x_label") + classifier("y", "y_label", "other"),
    "one batch": lambda: (
        concat("x y", "both", 0)
        + concat("x_label y_label", "labels", 0)
        + classifier("both", "labels")
    ),
    "domain adaptation": lambda: (
        concat("x y", "both", 0)
        + convolution("both", "map")
        + layer("Slice", "map", "own foreign", "slice_param { axis: 0 }")
        + classifier("own", "x_label")
        + layer("Silence", "foreign x_label y_label", "", name="silence")
    ),
    "features compared as sets": lambda: (
        features() + python("u v x_label", "mmd", "loss_weight: 1") + classifier("u", "x_label")
    ),
    "mixed images": lambda: (
        layer("Eltwise", "x y", "mix")
        + classifier("mix", "x_label")
        + classifier("mix", "y_label", "other")
    ),
}


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_independent_sources_keep_their_own_lengths_and_options(kind):
    text = source("a", "x x_label", "crop_size: 4")
    text += source("short", "y y_label", CROP, "shuffle: true")
    labels = batches(make_net(text + INDEPENDENT[kind](), "reference"), 3, "y_label").ravel()
    assert sorted(labels[:11]) == sorted(np.arange(11) % 3)


def test_pairs_that_share_a_batch_are_told_apart():
    def net(labels):
        text = source("a", "x") + source("short", "y") + concat("x y", "both", 0)
        text += rows("first", np.zeros(12)) + rows("second", np.zeros(11))
        return make_net(text + concat(labels, "labels", 0) + classifier("both", "labels"))

    assert np.isfinite(net("first second").forward())
    with pytest.raises(UserError, match=r"second\.txt has 11 records and a 12"):
        net("second first")


def test_labels_need_no_crop_and_a_constant_needs_no_length():
    text = source("a", "x", CROP) + rows("label", np.arange(12) % 3)
    text += rows("gains", np.eye(3)[None], batch=1) + learned("InnerProduct", "x", "scores", 3)
    assert make_net(text + layer("InfogainLoss", "scores label gains", "loss")).forward() > 0


def test_several_frames_may_share_one_label():
    text = source("a", "frames", CROP) + rows("label", np.arange(6) % 3, batch=2)
    text += layer("Reshape", "frames", "clips", "reshape_param { shape { dim: [2, -1] } }")
    net = make_net(text + classifier("clips", "label"))
    assert batches(net, 2, "label").tolist() == [[0, 1], [2, 0]]


def test_a_later_pair_of_unequal_size_is_named():
    write_lmdb("odd", map(datum, [*PIXELS[:5], noise(1, 90, 90), *PIXELS[6:]]))
    net = make_net(source("a", "x", CROP) + source("odd", "y", CROP) + GAP)
    assert net.forward() == 0
    with pytest.raises(UserError, match=r"odd: record 5 .* partner in a differ in size"):
        net.forward()


def unpaired(text):
    return text.replace("type:", "paired: false type:", 1)


def test_a_bank_of_noise_may_say_that_it_is_not_paired():
    clean, bank = source("a", "x"), source("short", "y", "mirror: true", "shuffle: true")
    rest = layer("Eltwise", "x y", "noisy") + convolution("noisy", "map")
    rest += layer("EuclideanLoss", "map x", "gap")
    with pytest.raises(UserError, match="paired: false"):
        make_net(clean + bank + rest)
    assert make_net(clean + unpaired(bank) + rest).forward() > 0


def test_an_unpaired_source_keeps_the_order_and_draws_its_own_crops():
    first, second = (source(n, f"{t} {t}_id", CROP, "shuffle: true") for n, t in ("ax", "by"))
    net = make_net(first + unpaired(second) + GAP)
    assert agree(net, "x_id", "y_id") and not agree(net)


def test_paired_is_reported_where_it_means_nothing(logged):
    make_net(source("a", "x") + unpaired(convolution("x", "map")))
    assert 'Layer "map": paired is ignored' in logged.text
