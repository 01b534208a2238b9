"""Write a few labelled images of noise, for the projects that classify, read or locate."""

import argparse
from pathlib import Path

import h5py
import numpy as np
from generate import write

COUNT = 16
RANDOM = np.random.default_rng(0)


def noise(height: int, width: int) -> np.ndarray:
    return RANDOM.integers(256, size=(height, width, 3), dtype=np.uint8)


def classes(folder: Path, size: list[int]) -> None:
    """train.txt and val.txt, whose paths start with `folder`, as it was given."""
    for split in ("train", "val"):
        paths = [folder / split / f"{number}.jpg" for number in range(COUNT)]
        for path in paths:
            write(path, noise(*size))
        lines = (f"{path} {number % 4}\n" for number, path in enumerate(paths))
        write(folder / f"{split}.txt", "".join(lines))


def captchas(folder: Path, size: list[int]) -> None:
    """warpctc-caffe's HDF5 files: up to five digits each, and 10 for none."""
    for name in ("trainning", "testing"):
        write(folder / f"{name}.list", f"{folder / name}.h5\n")
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["data"] = RANDOM.random((COUNT, 3, *size), np.float32)
            file["label"] = np.sort(RANDOM.integers(11, size=(COUNT, 5))).astype(np.float32)


def poses(folder: Path, size: list[int]) -> None:
    """A scene of Cambridge Landmarks: three lines of heading, then places and quaternions."""
    lines = ["Generated", "ImageFile, Camera Position [X Y Z W P Q R]", ""]
    for number in range(COUNT):
        write(folder / "seq1" / f"{number}.png", noise(*size))
        lines.append(f"seq1/{number}.png {' '.join(map(str, RANDOM.uniform(-1, 1, 7)))}")
    write(folder / "dataset_train.txt", "".join(f"{line}\n" for line in lines))


LAYOUTS = {layout.__name__: layout for layout in (classes, captchas, poses)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("size", type=int, nargs=2, help="height and width")
    options = parser.parse_args()
    LAYOUTS[options.layout](options.folder, options.size)
