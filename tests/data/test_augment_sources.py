"""The fields of augmentation in each source. Data's results are the oracle of the others."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.tools.mean import encode_mean
from tests.support import gpu_checks
from tests.support.cases import layer
from tests.support.data_cases import image_data, window_data
from tests.support.data_files import batches, encode, noise, write_image_list
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net

IMAGE = np.maximum(noise(12, 12, 3), 1)  # without black
CLASSES = np.kron(np.arange(1, 10).reshape(3, 3), np.ones((4, 4))).astype(np.uint8)
PAD, RESIZED = "crop_pad: 2 ", "resized_crop_param {} "
JITTER, ERASING = "color_jitter_param { contrast: 0.5 hue: 0.2 } ", "erasing_param { prob: 0.9 } "
STD = "mean_value: [90, 100, 110] std_value: [2, 3, 4] "
FIELDS = [PAD, RESIZED, JITTER, ERASING, STD]
both_phases = pytest.mark.parametrize("phase", [schema.TRAIN, schema.TEST])


def _layer(kind, options, more=""):
    return lambda text: layer(
        kind, "", "data label", f"{options} transform_param {{ {text} {more} }}"
    )


PAIRS = 'source: "pairs.txt" batch_size: N'
CLIPS = 'video_data_param { source: "clips.txt" batch_size: N new_length: 2 '
TSN = CLIPS + 'num_segments: 1 modality: RGB name_pattern: "%d.png" }'
SOURCES = {  # and the fields that each refuses
    "images": (lambda text: image_data("list.txt", "batch_size: N", text), []),
    "windows": (lambda text: window_data("windows.txt", "batch_size: N fg_fraction: 1", text), []),
    "tsn": (_layer("VideoData", TSN), []),
    "c3d": (_layer("VideoData", CLIPS + "use_image: true }"), []),
    "deeplab": (_layer("ImageSegData", f"image_data_param {{ {PAIRS} label_type: PIXEL }}"), []),
    "hed": (_layer("ImageLabelmapData", f"image_data_param {{ {PAIRS} }}"), []),
    "segnet": (_layer("DenseImageData", f"dense_image_data_param {{ {PAIRS} }}"), [PAD]),
    "intel": (lambda text: image_data("list.txt", "batch_size: N", text + "pad: 1"), [STD]),
    "ssd": (
        lambda text: image_data("list.txt", "batch_size: N", text + "noise_param {}"),
        [PAD, RESIZED],
    ),
    "multi_scale": (_layer("VideoData", TSN, "multi_scale: true"), [PAD, RESIZED]),
    "flow": (_layer("VideoData", TSN, "is_flow: true"), [PAD, RESIZED, JITTER]),
    "memory": (
        _layer("MemoryData", "memory_data_param { batch_size: N channels: 3 height: 6 width: 8 }"),
        FIELDS,
    ),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image_list("list.txt", [IMAGE] * 3)
    for name in "000002.jpg", "000003.jpg":
        Path(name).write_bytes(encode(IMAGE))
    Path("pairs.txt").write_text("0.png map.png\n")
    Path("map.png").write_bytes(encode(CLASSES))
    Path("windows.txt").write_text("# 0\n0.png\n3 12 12\n1\n1 1 0 0 11 11\n")
    Path("clips.txt").write_text(". 2 0\n")
    Path("mean").write_bytes(encode_mean(noise(3, 12, 12)))


def tops(name, transform, batch=12, **options):
    net = make_net(SOURCES[name][0](transform).replace(": N", f": {batch}"), **options)
    return batches(net, 1)[0], net.blobs["label"].data


def frames(name, transform, *args, **options):
    """Frames x records x channels x rows x columns."""
    data, _ = tops(name, transform, *args, **options)
    if name == "c3d":
        return data.transpose(2, 0, 1, 3, 4)
    return data.reshape(len(data), -1, 3, *data.shape[2:]).swapaxes(0, 1)


@pytest.mark.parametrize("name", SOURCES)
def test_each_source_honours_a_field_or_refuses_it_by_name(name):
    for field in FIELDS:
        if field in SOURCES[name][1]:
            key = "std_value" if field == STD else field.split()[0].strip(":")
            with pytest.raises(UserError, match=f"{key} cannot be used"):
                tops(name, f"crop_size: 8 {field}")
            continue
        plain, changed = (tops(name, f"crop_size: 8 {text}")[0] for text in ("", field))
        assert plain.shape == changed.shape and (plain != changed).any()


@pytest.mark.parametrize("name", ["windows", "tsn", "c3d", "deeplab", "hed"])
def test_the_ranks_augment_as_one_process(name):
    text = "crop_size: 8 mirror: true " + "".join(FIELDS)
    whole = frames(name, text)
    parts = [frames(name, text, 4, rank=rank, ranks=3) for rank in range(3)]
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)
    assert len(np.unique(whole[0], axis=0)) == 12
    assert (whole == whole[0]).all()  # a clip's frames are one picture here, and stay so


@both_phases
@pytest.mark.parametrize("name", ["windows", "tsn", "c3d", "deeplab"])
def test_jitter_erasing_and_deviation_are_those_of_images(name, phase):
    text = "crop_size: 12 " + JITTER + ERASING + STD
    for frame in frames(name, text, phase=phase):
        np.testing.assert_allclose(frame, tops("images", text, phase=phase)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "mean"),
    [("windows", 'mean_file: "mean"'), ("c3d", 'mean_file: "mean"'), ("tsn", ""), ("hed", "")],
)
@pytest.mark.parametrize("geometry", [PAD, RESIZED, PAD + RESIZED])
def test_a_test_takes_the_centre_as_for_images(name, mean, geometry):
    text = f"crop_size: 12 {geometry} {mean}"
    for frame in frames(name, text, phase=schema.TEST):
        np.testing.assert_allclose(frame, tops("images", text, phase=schema.TEST)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "text"), [("windows", "crop_size: 12"), ("tsn", ""), ("c3d", 'mean_file: "mean"')]
)
def test_padded_crops_are_those_of_images(name, text):
    expected = np.unique(tops("images", PAD + text, 300)[0], axis=0)
    np.testing.assert_array_equal(np.unique(frames(name, PAD + text, 300)[-1], axis=0), expected)


def test_what_a_window_has_outside_its_image_stays_zero():
    def data(text):
        options = "batch_size: 8 fg_fraction: 1 context_pad: 3"
        return batches(make_net(window_data("windows.txt", options, "crop_size: 12 " + text)), 1)

    outside = data("mean_value: 99.5") == 0
    assert outside.any() and ((data("mean_value: 99.5 " + JITTER + ERASING) == 0) == outside).all()
    assert (data("mean_value: 99.25 " + PAD) == -0.25).mean() > 0.3


@both_phases
@pytest.mark.parametrize(
    ("name", "geometry"),
    [("segnet", RESIZED), ("deeplab", RESIZED), ("deeplab", PAD), ("deeplab", PAD + RESIZED)],
)
def test_a_map_of_classes_moves_with_its_image(name, geometry, phase):
    Path("0.png").write_bytes(encode(20 * CLASSES))
    data, labels = tops(name, f"crop_size: 24 mirror: true {geometry}", phase=phase)
    assert set(np.unique(labels)) <= {*range(1, 10), 255}
    errors = np.abs(data[:, :1] - np.where(labels == 255, 0, 20 * labels))
    # Across an edge the image is blended, and is then nearest to the label of the nearer side.
    assert errors.max() <= (20 * (3 + 1) / 2 + 1 if RESIZED in geometry else 0)


@pytest.mark.parametrize("geometry", [PAD, RESIZED])
def test_a_map_of_edges_moves_with_its_image(geometry):
    for name in "0.png", "map.png":
        Path(name).write_bytes(encode(IMAGE[..., 0]))
    data, labels = tops("hed", f"crop_size: 11 mirror: true {geometry}")
    np.testing.assert_array_equal(labels, data[:, :1] >= 128)


@needs_compiler
@pytest.mark.parametrize("name", ["hed", "windows"])
def test_a_device_gets_the_same(name):
    text = SOURCES[name][0]("crop_size: 8 " + "".join(FIELDS)).replace(": N", ": 4")
    host, device = make_net(text), gpu_checks.build(text, gpu_checks.engine("float32"))
    for blob in "data", "label":
        np.testing.assert_allclose(batches(device, 1, blob), batches(host, 1, blob), atol=1e-4)
