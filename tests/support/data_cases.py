"""The data layers whose batches in the real Caffe are kept in fixtures/data.npz.

They read the files in fixtures/data. fixtures/record_data.py imports this under Python 3.7.
"""

from tests.support.cases import layer


def image_data(source, options="", transform="", tops="data label"):
    options = f'image_data_param {{ source: "{source}" {options} }}'
    return layer("ImageData", "", tops, f"{options} transform_param {{ {transform} }}")


def database(source, options="", transform="", tops="data label"):
    options = f'data_param {{ source: "{source}" {options} }}'
    return layer("Data", "", tops, f"{options} transform_param {{ {transform} }}")


def hdf5_data(source, options="", tops="data label"):
    return layer("HDF5Data", "", tops, f'hdf5_data_param {{ source: "{source}" {options} }}')


def window_data(source, options="", transform="crop_size: 8"):
    options = f'window_data_param {{ source: "{source}" {options} }}'
    return layer("WindowData", "", "data label", f"{options} transform_param {{ {transform} }}")


LOSSLESS = ["color.png", "grey.png", "rgba.png", "palette.png", "deep.png", "rotated.png", "a.bmp"]
# How far a pixel may be from the recorded one. That Caffe has libjpeg 9, where OpenCV's wheels and
# Linux distributions have libjpeg-turbo, which rounds and enlarges subsampled colour differently.
JPEGS = {"grey.jpg": 0, "cmyk.jpg": 0, "color.jpg": 1, "rotated.jpg": 1, "cut.jpg": 1}
SUBSAMPLED = "subsampled.jpg"

_ROOT = 'root_folder: "images/" batch_size: 3'
BATCHES = {
    "list": image_data("list.txt", _ROOT),
    "list_shrunk": image_data("list.txt", f"{_ROOT} new_height: 7 new_width: 9", "scale: 0.5"),
    "list_enlarged": image_data(
        "list.txt",
        f"{_ROOT} new_height: 30 new_width: 25 is_color: false",
        "crop_size: 11 mean_value: 100",
    ),
    "list_mean": image_data("list.txt", _ROOT, 'crop_size: 9 mean_file: "mean.binaryproto"'),
    "raw": database("raw_leveldb", "batch_size: 3", 'mean_file: "mean.binaryproto"'),
    "encoded_native": database("encoded_leveldb", "batch_size: 3"),
    "encoded_color": database("encoded_leveldb", "batch_size: 3", "force_color: true crop_size: 9"),
    "encoded_grey": database("encoded_leveldb", "batch_size: 3", "force_gray: true"),
    "hdf5": hdf5_data("hdf5.txt", "batch_size: 3", "data label extra"),
}

_MIRRORED = "crop_size: 8 mirror: true"
WINDOWS = {
    name: window_data("windows.txt", f'root_folder: "images/" batch_size: 200 {options}', transform)
    for name, options, transform in [
        ("plain", "fg_fraction: 0.5", "crop_size: 8"),
        ("context", "fg_fraction: 0.5 context_pad: 2 scale: 0.5", f"{_MIRRORED} mean_value: 99"),
        ("square", 'fg_fraction: 0.4 crop_mode: "square" bg_threshold: 0.3', _MIRRORED),
        ("mean", "fg_fraction: 0.5 context_pad: 1", f'{_MIRRORED} mean_file: "mean.binaryproto"'),
    ]
}
