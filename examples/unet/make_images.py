"""Draw scenes of shapes, each with a mask in PASCAL VOC's manner.

Usage: python make_images.py [--train COUNT] [--test COUNT]

Shapes have any colour, so only their outlines tell their classes. A mask is a PNG with a palette,
in which 255 marks the edges, which do not count. Everything is written to ./output.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

OUTPUT = Path("output")
CORNERS = {1: 40, 2: 4, 3: 3}  # by label, as in classes.txt: a disc, a square and a triangle
PALETTE = [0, 0, 0, 230, 60, 60, 60, 200, 80, 70, 110, 250] + [255] * 3 * 252
WIDTH, HEIGHT = 96, 72
EDGE = 255


def scene(rng: np.random.RandomState) -> tuple[Image.Image, Image.Image]:
    clouds = rng.randint(0, 110, (3, 4, 3)).astype(np.uint8)
    image = Image.fromarray(clouds).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    mask = Image.new("P", image.size)
    mask.putpalette(PALETTE)
    circles: list[tuple[int, int, int]] = []
    for _ in range(8):
        x, y, radius = rng.randint(8, WIDTH - 8), rng.randint(8, HEIGHT - 8), rng.randint(9, 19)
        if any(np.hypot(x - u, y - v) < 0.85 * (radius + other) for u, v, other in circles):
            continue
        circles.append((x, y, radius))
        label, colour = rng.randint(1, 4), tuple(rng.randint(90, 256, 3))
        shape = circles[-1], CORNERS[label], rng.uniform(0, 360)
        ImageDraw.Draw(image).regular_polygon(*shape, fill=colour)
        ImageDraw.Draw(mask).regular_polygon(*shape, fill=label, outline=EDGE)
    noisy = np.asarray(image) + rng.normal(0, 8, (HEIGHT, WIDTH, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), mask


def write_part(part: str, count: int, seed: int) -> None:
    rng, images, masks = np.random.RandomState(seed), OUTPUT / part, OUTPUT / f"{part}_masks"
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, mask = scene(rng)
        image.save(images / f"{number:04}.jpg", quality=90)
        mask.save(masks / f"{number:04}.png")
    print(f"{images}: {count} images")


parser = argparse.ArgumentParser()
parser.add_argument("--train", type=int, default=1000)
parser.add_argument("--test", type=int, default=100)
arguments = parser.parse_args()
write_part("train", arguments.train, seed=1)
write_part("test", arguments.test, seed=2)
