"""Folders of images and masks, and the layer that reads them."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.cases import layer

COLORS = np.array([[0, 0, 0], [200, 0, 0], [0, 100, 255]], np.uint8)
FOLDERS = 'source: "images" mask_folder: "masks"'


def save_indexed(path, values, colors=COLORS):
    image = Image.fromarray(values)
    image.putpalette(colors.tobytes().ljust(768, b"\x01"))
    image.save(path)


def write_pairs(masks, shade=1):
    """Each image is grey, and `shade` times its mask."""
    for folder in ("images", "masks"):
        Path(folder).mkdir(exist_ok=True)
    for index, values in enumerate(masks):
        Image.fromarray(values * shade).convert("RGB").save(f"images/{index}.png")
        save_indexed(f"masks/{index}.png", values)


def reader(options="", transform="", batch=1, source=FOLDERS):
    options = f"segmentation_data_param {{ {source} batch_size: {batch} {options} }}"
    return layer(
        "SegmentationData", "", "data label", f"{options} transform_param {{ {transform} }}"
    )
