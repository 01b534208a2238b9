"""Inputs for the data tools, and the command lines whose results in Caffe are in tools.json."""

import hashlib
import struct
from pathlib import Path

import cv2
import numpy as np

from mpicaffe.cli.command import find_command
from mpicaffe.cli.job import Job
from mpicaffe.cli.parsing import parse
from mpicaffe.data.databases import open_database

IMAGE_COUNT = 12
CIFAR_FILES = [f"data_batch_{number}.bin" for number in range(1, 6)] + ["test_batch.bin"]
# Each writes the database `out`.
COMMANDS = {
    "plain": "convert_imageset images/ list.txt out",
    "gray": "convert_imageset -gray=true --check_size images/ list.txt out",
    "shrunk": "convert_imageset --resize_height=4 -resize_width 5 --nogray images/ list.txt out",
    "stored_as_is": "convert_imageset --encoded images/ list.txt out",
    "recoded": "convert_imageset --encode_type=bmp --resize_height=9 --resize_width=12 "
    " images/ list.txt out",
    "leveldb": "convert_imageset --backend=leveldb images/ list.txt out",
    "mnist": "convert_mnist_data images.idx labels.idx out",
}


def call(*words):
    """Run a command in this process. A UserError comes through."""
    arguments = parse([str(word) for word in words])
    find_command(arguments.command)(arguments, Job(arguments, None)).run()


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(cv2.imencode(Path(path).suffix, pixels)[1])


def write_inputs():
    """Returns the images. Number i has the label i % 3."""
    pixels = np.random.RandomState(0).randint(256, size=(IMAGE_COUNT, 8, 10, 3)).astype(np.uint8)
    lines = []
    for index, image in enumerate(pixels):
        name = f"{('ant', 'bee', 'cat')[index % 3]}/no {index:02}.bmp"
        write_image(f"images/{name}", image)
        lines.append(f"{name} {index % 3}\n")
    Path("list.txt").write_text("".join(lines))
    grey = pixels[..., 0].tobytes()
    Path("images.idx").write_bytes(struct.pack(">4I", 0x803, IMAGE_COUNT, 8, 10) + grey)
    Path("labels.idx").write_bytes(
        struct.pack(">2I", 0x801, IMAGE_COUNT) + bytes(range(IMAGE_COUNT))
    )
    return pixels


def write_cifar(count):
    random = np.random.RandomState(0)
    records = random.randint(256, size=(len(CIFAR_FILES), count, 3073), dtype=np.uint8)
    records[..., 0] %= 10
    Path("cifar").mkdir()
    for name, batch in zip(CIFAR_FILES, records, strict=True):
        batch.tofile(f"cifar/{name}")
    return records


def digest(database):
    """Of every key and value."""
    hashed = hashlib.sha256()
    for item in open_database(database).items():
        hashed.update(b"%d %d " % tuple(map(len, item)) + b"".join(item))
    return hashed.hexdigest()
