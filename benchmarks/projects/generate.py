"""Write a few small images of coloured boxes, laid out as a well-known data set is."""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
COUNTS = {"trainval": 8, "test": 2}
SIZES = (192, 256), (256, 192), (192, 240)  # height and width, which vary as those of photos do


class Scene(NamedTuple):
    name: str
    image: np.ndarray
    boxes: np.ndarray  # rows of left, top, right and bottom, counted from 1
    labels: np.ndarray  # places in VOC_CLASSES


def scenes(split: str) -> Iterator[Scene]:
    """The same ones at every call."""
    first = 1000 * list(COUNTS).index(split)
    for number in range(first + 1, first + 1 + COUNTS[split]):
        random = np.random.default_rng(number)
        height, width = SIZES[number % len(SIZES)]
        image = random.integers(96, 160, (height, width, 3), np.uint8)
        sides = np.array([random.integers(low, high, 2) for low, high in ((100, 150), (24, 70))])
        corners = random.integers(1, (width, height) - sides)
        boxes = np.hstack([corners, corners + sides])
        labels = random.integers(len(VOC_CLASSES), size=len(boxes))
        for (left, top, right, bottom), label in zip(boxes, labels, strict=True):
            image[top - 1 : bottom, left - 1 : right] = 127 * (label // (1, 3, 9) % 3)
        yield Scene(f"{number:06}", image, boxes, labels)


def write(path: Path, content: str | bytes | np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content)[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def add_elements(parent: ElementTree.Element, tag: str, **texts: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag)
    for name, text in texts.items():
        ElementTree.SubElement(element, name).text = str(text)
    return element


def voc_annotation(scene: Scene) -> bytes:
    root = ElementTree.Element("annotation")
    ElementTree.SubElement(root, "filename").text = f"{scene.name}.jpg"
    height, width, depth = scene.image.shape
    add_elements(root, "size", width=width, height=height, depth=depth)
    for (left, top, right, bottom), label in zip(scene.boxes, scene.labels, strict=True):
        thing = add_elements(
            root, "object", name=VOC_CLASSES[label], pose="Unspecified", truncated=0, difficult=0
        )
        add_elements(thing, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
    return ElementTree.tostring(root)


def voc(folder: Path) -> None:
    """One year of a VOCdevkit, such as VOCdevkit/VOC2007."""
    (folder.parent / "results" / folder.name / "Main").mkdir(parents=True, exist_ok=True)
    for split in COUNTS:
        for scene in scenes(split):
            write(folder / "JPEGImages" / f"{scene.name}.jpg", scene.image)
            write(folder / "Annotations" / f"{scene.name}.xml", voc_annotation(scene))
        names = "".join(f"{scene.name}\n" for scene in scenes(split))
        write(folder / "ImageSets" / "Main" / f"{split}.txt", names)


def proposals(scene: Scene, random: np.random.Generator) -> np.ndarray:
    """Boxes around the true ones, as rows of top, left, bottom and right."""
    boxes = np.repeat(scene.boxes, 32, axis=0)
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    moved = boxes + random.uniform(-0.4, 0.4, boxes.shape) * sides
    return moved[:, (1, 0, 3, 2)].round().clip(1, scene.image.shape[:2] * 2)


def selective_search(folder: Path) -> None:
    """Fast R-CNN's region proposals for `voc`, as MATLAB's cell arrays."""
    from scipy.io import savemat

    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for split, count in COUNTS.items():
        cells = np.empty(count, object)
        for index, scene in enumerate(scenes(split)):
            cells[index] = proposals(scene, random)
        savemat(folder / f"voc_2007_{split}.mat", {"boxes": cells})


def wider(folder: Path) -> None:
    """WIDER FACE. Six attributes, such as blur, follow each box's corner and size."""
    for split, name in zip(COUNTS, ("train", "val"), strict=True):
        lines = []
        for scene in scenes(split):
            path = f"0--Boxes/{scene.name}.jpg"
            write(folder / f"WIDER_{name}" / "images" / path, scene.image)
            lines += [path, str(len(scene.boxes))]
            lines += [f"{x} {y} {r - x} {b - y} 0 0 0 0 0 0 " for x, y, r, b in scene.boxes]
        truth = folder / "wider_face_split" / f"wider_face_{name}_bbx_gt.txt"
        write(truth, "".join(f"{line}\n" for line in lines))


def label_maps(split: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Names, images and each pixel's class, where 0 is the background.

    FCN and HED train on whole images, so these are small, or with $FULL_SIZE as large as VOC's.
    """
    scale = 2 if os.environ.get("FULL_SIZE") else 1 / 4
    resize = partial(cv2.resize, dsize=None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    for scene in scenes(split):
        classes = np.zeros(scene.image.shape[:2], np.uint8)
        for (left, top, right, bottom), label in zip(scene.boxes, scene.labels, strict=True):
            classes[top - 1 : bottom, left - 1 : right] = 1 + label
        yield scene.name, resize(scene.image), resize(classes)


def voc_segmentation(folder: Path) -> None:
    """One year of a VOCdevkit, with DeepLab's SegmentationClassAug."""
    for split in COUNTS:
        for name, image, classes in label_maps(split):
            write(folder / "JPEGImages" / f"{name}.jpg", image)
            for kind in ("SegmentationClass", "SegmentationClassAug"):
                write(folder / kind / f"{name}.png", classes)
        names = "".join(f"{scene.name}\n" for scene in scenes(split))
        write(folder / "ImageSets" / "Segmentation" / f"{split}.txt", names)


def sbd(folder: Path) -> None:
    """The Semantic Boundaries Dataset, whose label maps are in MATLAB's structures."""
    from scipy.io import savemat

    (folder / "cls").mkdir(parents=True, exist_ok=True)
    for name, image, classes in label_maps("trainval"):
        write(folder / "img" / f"{name}.jpg", image)
        savemat(folder / "cls" / f"{name}.mat", {"GTcls": {"Segmentation": classes}})
    write(folder / "train.txt", "".join(f"{scene.name}\n" for scene in scenes("trainval")))


def cityscapes(folder: Path) -> None:
    """With its 19 classes for training, and 255 for the rest; and pairs.txt, which lists them."""
    lines = []
    for name, image, classes in label_maps("trainval"):
        photo = folder / "leftImg8bit" / "train" / "town" / f"{name}_leftImg8bit.png"
        truth = folder / "gtFine" / "train" / "town" / f"{name}_gtFine_labelTrainIds.png"
        write(photo, image)
        write(truth, np.where(classes < 19, classes, 255).astype(np.uint8))
        lines.append(f"{photo} {truth}\n")
    write(folder / "pairs.txt", "".join(lines))


def bsds(folder: Path) -> None:
    """HED-BSDS: images, and pictures of their edges."""
    lines = []
    for name, image, classes in label_maps("trainval"):
        photo, truth = f"train/aug_data/0.0_1_0/{name}.jpg", f"train/aug_gt/0.0_1_0/{name}.png"
        write(folder / photo, image)
        write(folder / truth, cv2.Canny(classes, 1, 1))
        lines.append(f"{photo} {truth}\n")
    write(folder / "train_pair.lst", "".join(lines))


LAYOUTS = {
    layout.__name__: layout
    for layout in (voc, selective_search, wider, voc_segmentation, sbd, cityscapes, bsds)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    LAYOUTS[options.layout](options.folder)
