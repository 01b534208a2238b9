"""Draw scenes of clothes, and describe each in an XML file of PASCAL VOC's format.

Usage: python make_images.py [--source FOLDER] [--train COUNT] [--test COUNT]

A scene has up to four items of Fashion-MNIST, tinted and of random size, and one in twenty has
none. FOLDER holds the four gzipped IDX files. Everything is written to ./output.
"""

import argparse
import gzip
from pathlib import Path

import cv2
import numpy as np

SAMPLE = Path(__file__).resolve().parent.parent / "fashion_mnist" / "sample"
OUTPUT = Path("output")
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat"]
CLASSES += ["sandal", "shirt", "sneaker", "bag", "boot"]
SIDE = 96  # of a scene, in pixels
DIFFICULT = 22  # a box whose longer side is below this does not count in a test

ANNOTATION = """<annotation>
  <size><width>{side}</width><height>{side}</height></size>
{objects}</annotation>
"""
OBJECT = """  <object>
    <name>{name}</name>
    <difficult>{difficult:d}</difficult>
    <bndbox><xmin>{0}</xmin><ymin>{1}</ymin><xmax>{2}</xmax><ymax>{3}</ymax></bndbox>
  </object>
"""

Box = tuple[int, int, int, int]  # left, top, right, bottom


def read_idx(path: Path, header_size: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def area(box: Box) -> int:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def covered(a: Box, b: Box) -> float:
    """How much of the smaller of two boxes the other covers."""
    common = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return area(common) / min(area(a), area(b))


def scene(
    rng: np.random.RandomState, items: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, dict[Box, str]]:
    ramp = np.arange(SIDE) / SIDE
    canvas = rng.uniform(20, 80, 3) + ramp[:, None, None] * rng.uniform(-20, 20, 3)
    canvas = canvas + ramp[None, :, None] * rng.uniform(-20, 20, 3)
    objects: dict[Box, str] = {}
    for _ in range(0 if rng.rand() < 0.05 else rng.randint(1, 5)):
        index, size, tint = rng.randint(len(items)), rng.randint(20, 57), rng.uniform(170, 255, 3)
        item = cv2.resize(items[index], (size, size), interpolation=cv2.INTER_LINEAR_EXACT)
        rows, columns = np.nonzero(item > 20)
        item = item[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1, None] / 255
        for _ in range(10):  # tries to find a free place
            y, x = (rng.randint(SIDE - extent + 1) for extent in item.shape[:2])
            box = x, y, x + item.shape[1], y + item.shape[0]
            if all(covered(box, other) < 0.15 for other in objects):
                patch = canvas[y : box[3], x : box[2]]
                patch += item * (tint - patch)
                objects[box] = CLASSES[labels[index]]
                break
    return canvas.clip(0, 255).astype(np.uint8), objects


def annotation(objects: dict[Box, str]) -> str:
    entries = (
        OBJECT.format(*box, name=name, difficult=max(box[2] - box[0], box[3] - box[1]) < DIFFICULT)
        for box, name in objects.items()
    )
    return ANNOTATION.format(side=SIDE, objects="".join(entries))


def write_part(part: str, source: Path, count: int, seed: int) -> None:
    """The images, their XML files, and the list that pairs them."""
    items = read_idx(Path(f"{source}-images-idx3-ubyte.gz"), 16).reshape(-1, 28, 28)
    labels = read_idx(Path(f"{source}-labels-idx1-ubyte.gz"), 8)
    rng, names = np.random.RandomState(seed), [f"{part}/{number:04}" for number in range(count)]
    (OUTPUT / part).mkdir(parents=True, exist_ok=True)
    for name in names:
        image, objects = scene(rng, items, labels)
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        (OUTPUT / f"{name}.jpg").write_bytes(jpeg)
        (OUTPUT / f"{name}.xml").write_text(annotation(objects))
    (OUTPUT / f"{part}.txt").write_text("".join(f"{name}.jpg {name}.xml\n" for name in names))
    print(f"{OUTPUT / part}: {count} images")


parser = argparse.ArgumentParser()
parser.add_argument("--source", type=Path, default=SAMPLE)
parser.add_argument("--train", type=int, default=8000)
parser.add_argument("--test", type=int, default=500)
arguments = parser.parse_args()
write_part("train", arguments.source / "train", arguments.train, seed=1)
write_part("test", arguments.source / "t10k", arguments.test, seed=2)
