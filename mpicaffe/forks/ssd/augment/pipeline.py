"""The steps of the augmentation, in their order."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any, ClassVar

import numpy as np
from google.protobuf.text_format import MessageToString

from mpicaffe.data.images import MAX_PIXELS
from mpicaffe.data.transformer import read_mean_image
from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.distortion import Distortion
from mpicaffe.forks.ssd.augment.noise import Noise
from mpicaffe.forks.ssd.augment.resizing import Resize, as_colour
from mpicaffe.forks.ssd.augment.sampling import CropSampler, choose_crop, common_areas, spread
from mpicaffe.forks.ssd.augment.scene import Scene, Size
from mpicaffe.forks.ssd.boxes import areas
from mpicaffe.forks.ssd.records import BOX

_MAX_EXPAND_RATIO = 100
_SLIVER = 1e-6  # what rounding may leave of a box that only touches a window


class Augmentation:
    """All that comes before Caffe's own crop and mirror, and what those two do to the objects."""

    sampler_type: ClassVar[type[CropSampler]] = CropSampler

    def __init__(self, options: Any, samplers: Sequence[Any] = ()) -> None:
        """`options` is a transform_param."""
        self.options, has = options, options.HasField
        self._samplers = [self.sampler_type(sampler) for sampler in samplers]
        self.distort = Distortion(options.distort_param) if has("distort_param") else None
        self.resize = Resize(options.resize_param[0]) if options.resize_param else None
        self.add_noise = Noise(options.noise_param) if has("noise_param") else None
        require(
            1 <= options.expand_param.max_expand_ratio <= _MAX_EXPAND_RATIO,
            f"max_expand_ratio must be from 1 to {_MAX_EXPAND_RATIO}",
        )
        mean = read_mean_image(options)
        self._mean = list(options.mean_value or [0]) if mean is None else mean.mean(axis=(1, 2))
        # How it moves pixels, for layers whose images must line up.
        self.geometry: dict[str, str] = {}
        if self.resize:
            (resize,) = options.resize_param
            mode = resize.Resize_mode.Name(resize.resize_mode)
            self.geometry["resize_param"] = "{} to {}x{}".format(mode, *self.resize.size)
        if moves := [*samplers, *[options.expand_param] * has("expand_param")]:
            words = (MessageToString(move, as_one_line=True) for move in moves)
            self.geometry["the sampling"] = " ".join(words)

    def __call__(self, image: np.ndarray, objects: np.ndarray, rng: Random) -> Scene:
        """From and to rows x columns x channels."""
        scene = self.sample(self.expand(Scene(image, objects, image.shape[:2]), rng), rng)
        # The fork distorts first. That works pixel by pixel, so what the crop drops can be spared.
        if self.distort and scene.image.size:
            scene = scene._replace(image=self.distort(scene.image, rng))
        colour = as_colour(self._mean, image, "mean_value")
        if self.resize:
            scene = self.resize(scene, colour, rng)
        else:
            require(math.prod(scene.size) <= MAX_PIXELS, f"is expanded past {MAX_PIXELS} pixels")
            scene = Scene(scene.paint(colour), scene.objects, scene.size)
        return scene._replace(image=self.add_noise(scene.image, rng)) if self.add_noise else scene

    def expand(self, scene: Scene, rng: Random) -> Scene:
        options = self.options.expand_param
        if options.max_expand_ratio < 1.01 or rng.random() >= options.prob:
            return scene
        ratio = spread(rng.random(), 1, options.max_expand_ratio)
        rows, columns = (int(side * ratio) for side in scene.size)
        top = int(rng.random() * (rows - scene.size[0]))
        left = int(rng.random() * (columns - scene.size[1]))
        return self.cut(scene, -top, -left, (rows, columns))

    def sample(self, scene: Scene, rng: Random) -> Scene:
        crop = choose_crop(self._samplers, scene.objects[:, BOX], scene.size, rng)
        if crop is None:
            return scene
        height, width = scene.size
        left, top, right, bottom = (crop * [width, height, width, height]).tolist()
        # A side that is a whole number of pixels must not lose one to rounding.
        rows, columns = (max(1, int(side + 1e-6)) for side in (bottom - top, right - left))
        return self.cut(scene, int(top), int(left), (rows, columns))

    def cut(self, scene: Scene, top: int, left: int, size: Size) -> Scene:
        """A window, with the objects that it keeps."""
        objects = self._project(scene, top, left, size)
        return scene.window(top, left, size)._replace(objects=objects)

    def final_objects(
        self, scene: Scene, size: Size, top: int, left: int, mirror: int
    ) -> np.ndarray:
        objects = self._project(scene, top, left, size)
        if mirror:
            boxes = objects[:, BOX]
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        if scene.extent is not None:
            objects[:, BOX] *= np.tile(scene.extent * np.divide(size, scene.size)[::-1], 2)
        return objects

    def emits(self, boxes: np.ndarray, window: np.ndarray, size: Size) -> np.ndarray:
        """Which boxes meet the emit_constraint. They and the window are in fractions of `size`."""
        constraint = self.options.emit_constraint
        if constraint.emit_type == constraint.MIN_OVERLAP:
            return common_areas(boxes, window) > constraint.emit_overlap * areas(boxes)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return ((centres >= window[:2]) & (centres <= window[2:])).all(axis=1)

    def _project(self, scene: Scene, top: int, left: int, size: Size) -> np.ndarray:
        """The objects that a window keeps, in fractions of it."""
        (height, width), objects = scene.size, scene.objects.copy()
        if not len(objects):
            return objects
        x, y, across, down = left / width, top / height, size[1] / width, size[0] / height
        boxes = scene.objects[:, BOX]
        objects[:, BOX] = ((boxes - [x, y, x, y]) / [across, down, across, down]).clip(0, 1)
        edges = objects[:, BOX]
        kept = (edges[:, 2:] - edges[:, :2] > _SLIVER).all(axis=1)
        if self.options.HasField("emit_constraint"):
            kept &= self.emits(boxes, np.array([x, y, x + across, y + down]), scene.size)
        return objects[kept]
