"""The CPU time that augmentation adds for each image, on one thread.

Both sides start from decoded pixels and end with the augmented bytes, which leaves out reading
and the conversion to floats. torchvision, if installed, gets the quicker of its PIL and tensor
code. Medians of alternating rounds.
"""

import importlib.util
import statistics
import time
from collections.abc import Callable

import numpy as np
from google.protobuf import text_format

from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.images import resize_image
from mpicaffe.data.source import Record, Source, Stack
from mpicaffe.data.transformer import Transformer
from mpicaffe.data.workers import Workers
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema

BATCH, ROUNDS = 128, 5
PADDED = "crop_pad: 2 mirror: true erasing_param {} "
RESIZED = "crop_size: 224 mirror: true resized_crop_param {} "
JITTER = "color_jitter_param { brightness: 0.4 contrast: 0.4 saturation: 0.4 hue: 0.1 } "
CASES = {
    "28x28 grey: pad, crop, mirror, erase": ((28, 28, 1), PADDED),
    "32x32 colour: those and jitter": ((32, 32, 3), PADDED + JITTER),
    "375x500 colour: resized crop to 224, mirror": ((375, 500, 3), RESIZED),
    "375x500 colour: those and jitter": ((375, 500, 3), RESIZED + JITTER),
}


class Copies(Source):
    def __init__(self, image: np.ndarray) -> None:
        self._pixels = image.transpose(2, 0, 1)

    def __len__(self) -> int:
        return BATCH

    def read(self, index: int) -> Record:
        return Record(self._pixels, 0)

    def read_stack(self, indices: list[int]) -> Stack:
        return Stack(np.repeat(self._pixels[None], len(indices), axis=0), [0] * len(indices))

    def describe(self, index: int) -> str:
        return "the image"


def ours(image: np.ndarray, text: str) -> Callable[[], object]:
    options = text_format.Parse(text, schema.TransformationParameter())
    transformer = Transformer(options, Copies(image), training=True)
    batch = Batch(create_engine("reference", "float32", 1))
    request = BatchRequest(range(BATCH), [0] * BATCH, 1, Workers())
    return lambda: transformer.fill(batch, request)


def theirs(image: np.ndarray, text: str) -> list[Callable[[], object]]:
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    crop = v2.RandomCrop(len(image), 2) if PADDED in text else v2.RandomResizedCrop(224)
    steps = [crop, v2.RandomHorizontalFlip()]
    steps += [v2.ColorJitter(0.4, 0.4, 0.4, 0.1)] * (JITTER in text)
    erasing = [v2.RandomErasing()] * (PADDED in text)  # it takes only tensors
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    ways = {
        v2.Compose([*steps, *erasing]): tensor,
        v2.Compose([*steps, v2.PILToTensor(), *erasing]): v2.functional.to_pil_image(tensor),
    }
    return [lambda way=way: [way(ways[way]) for _ in range(BATCH)] for way in ways]


def microseconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return (time.process_time() - start) / BATCH * 1e6


def main() -> None:
    print("| images | microseconds | torchvision's | ratio |\n|---|---|---|---|")
    for name, ((height, width, channels), text) in CASES.items():
        coarse = np.random.default_rng(0).integers(256, size=(16, 16, channels), dtype=np.uint8)
        image = resize_image(coarse, height, width)
        runs = [ours(image, text)]
        if importlib.util.find_spec("torchvision"):
            runs += theirs(image, text)
        rounds = [list(map(microseconds, runs)) for _ in range(ROUNDS)]
        own, *others = map(statistics.median, zip(*rounds, strict=True))
        peer = f"{min(others):.0f} | {min(others) / own:.1f}" if others else " | "
        print(f"| {name} | {own:.1f} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
