"""Write 500 training and 1,000 test images of the Fashion-MNIST sample, a folder for each class,
and store them in colour at 64x64.

The folders and the databases go to ./output, replacing any that an earlier run left there.
"""

import gzip
import sys
from pathlib import Path

import cv2
import numpy as np

import mpicaffe

SAMPLE = Path(__file__).parents[1] / "fashion_mnist" / "sample"
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat"]
CLASSES += ["sandal", "shirt", "sneaker", "bag", "boot"]


def read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SAMPLE / name).read_bytes()), np.uint8, offset=header)


for part, source, count in (("train", "train", 500), ("test", "t10k", 1000)):
    images = read(f"{source}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    for index, label in enumerate(read(f"{source}-labels-idx1-ubyte.gz", 8)[:count]):
        folder = Path("output", part, CLASSES[label])
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{index}.png"), images[index])
    flags = ["--overwrite", "--resize_height=64", "--resize_width=64"]
    paths = [f"output/{part}", f"output/{part}_lmdb"]
    if status := mpicaffe.main(["convert_imageset", *flags, *paths]):
        sys.exit(status)
