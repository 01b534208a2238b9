"""Write the sample of Fashion-MNIST as PNG files, with one folder for each class."""

import gzip
from pathlib import Path

import cv2
import numpy as np

SAMPLE = Path(__file__).resolve().parent.parent / "fashion_mnist" / "sample"
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat"]
CLASSES += ["sandal", "shirt", "sneaker", "bag", "ankle boot"]


def read_idx(name: str, header_size: int) -> np.ndarray:
    return np.frombuffer(
        gzip.decompress((SAMPLE / name).read_bytes()), np.uint8, offset=header_size
    )


for source, part in (("train", "train"), ("t10k", "test")):
    images = read_idx(f"{source}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(f"{source}-labels-idx1-ubyte.gz", 8)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = Path("output/images", part, CLASSES[label], f"{number:04}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", image)[1])
    print(f"output/images/{part}: {len(images)} images")
