"""TSN's VideoData: a few frames from each segment of a video, stacked as channels."""

import os
import re
from random import Random
from typing import Any

import numpy as np

from mpicaffe.data.augment.options import GEOMETRY, refuse, refuse_for_flow
from mpicaffe.data.batch import Batch
from mpicaffe.data.images import read_image
from mpicaffe.data.transformer import mean_values
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import require
from mpicaffe.forks.tsn.crops import draw_crop
from mpicaffe.forks.videocaffe.clips import ClipList
from mpicaffe.forks.videocaffe.reader import MAX_FRAMES, ClipLayer, Crop, Frames
from mpicaffe.layers.base import Blobs

_TEXT = "(?:[^%]|%%)*"
_CROPPING = ("fix_crop", "more_fix_crop", "multi_scale", "scale_ratios", "max_distort")


class VideoData(ClipLayer):
    own_transforms = (*_CROPPING, "is_flow")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        transform = self.param.transform_param
        require(
            all(0 < ratio <= 1 for ratio in transform.scale_ratios),
            "scale_ratios must be above 0, and at most 1",
        )
        require(transform.max_distort >= 0, "max_distort must be at least 0")
        options = self.param.video_data_param
        if transform.is_flow or options.modality == options.FLOW:
            refuse_for_flow(transform)
        if transform.multi_scale or transform.fix_crop:
            refuse(transform, GEOMETRY, "TSN's multi_scale and fix_crop choose the crop")
        if not transform.crop_size:
            self.report_ignored(transform, _CROPPING, "there is no crop_size")
        elif not transform.multi_scale:
            self.report_ignored(transform, ["scale_ratios", "max_distort"], "it is for multi_scale")
        if transform.crop_size and transform.more_fix_crop and not transform.fix_crop:
            self.report_ignored(transform, ["more_fix_crop"], "it is for fix_crop")
        super().setup(bottom, top)
        self.report_ignored(options, ["rand_skip", "encoded"], "as in TSN")
        self.rand_skip = 0
        if self.training:
            given = ((field.name, value) for field, value in transform.ListFields())
            self.geometry = {**self.geometry, **{k: str(v) for k, v in given if k in _CROPPING}}

    def open_list(self, options: Any) -> ClipList:
        self.require_options("video_data_param", "num_segments")
        require(
            options.num_segments * options.new_length <= MAX_FRAMES,
            f"num_segments times new_length is past the limit of {MAX_FRAMES}",
        )
        self._is_flow = is_flow = options.modality == options.FLOW
        self._pattern = options.name_pattern or ("image_%04d.jpg", "flow_%c_%04d.jpg")[is_flow]
        require(
            re.fullmatch(rf"{_TEXT}{f'%c{_TEXT}' * is_flow}%\d{{0,2}}[diu]{_TEXT}", self._pattern),
            f"for modality: {options.Modality.Name(options.modality)}, name_pattern needs "
            f"{'a %c for x or y, and then ' * is_flow}one %d, such as %05d: {self._pattern!r}",
        )
        return ClipList(options.source, "", "a count of frames")

    def read_frames(self, index: int, random: Random) -> Frames:
        options, folder = self.param.video_data_param, self.source.path(index)
        segment = self.source.numbers[index] // options.num_segments
        choices = segment - options.new_length + 1
        names = []
        for part in range(options.num_segments):
            first = 1  # for every segment of a video that is too short
            if choices > 0:
                offset = random.randrange(choices) if self.training else choices // 2
                first += part * segment + offset
            for number in range(first, first + options.new_length):
                parts = [("x", number), ("y", number)] if self._is_flow else [number]
                names += [self._pattern % each for each in parts]
        color = not (self._is_flow or options.grayscale)
        return [read_image(os.path.join(folder, name), color=color) for name in names]

    def top_shapes(self) -> tuple[Shape, Shape]:
        length, channels, *size = self.clip_shape
        return (length * channels, *size), (1, 1, 1)

    def arrange_mean(self, image: np.ndarray | None) -> np.ndarray:
        transform, channels = self.param.transform_param, self.top_shapes()[0][0]
        if image is not None:
            require(
                len(image) == channels,
                f"the mean file {transform.mean_file} has {len(image)} channels, not {channels}",
            )
            return image
        count = len(transform.mean_value) or 1
        repeats = 1 if channels % count else channels // count
        return np.tile(mean_values(transform, channels // repeats), (repeats, 1, 1))

    def place(self, batch: Batch, placement: np.ndarray) -> None:
        if self.param.transform_param.multi_scale:
            placement[:, :2] = 0  # the fork then subtracts the mean image's top left
        batch.array("placement", placement.shape, np.int64)[...] = placement

    def choose_crop(self, height: int, width: int, random: Random) -> Crop:
        if self.training and self.param.transform_param.crop_size:
            return draw_crop(self.param.transform_param, height, width, random)
        return super().choose_crop(height, width, random)

    def before_mirror(self, clip: np.ndarray) -> None:
        if self.param.transform_param.is_flow:
            sideways = clip.reshape(-1, *self.size)[::2]
            np.subtract(255, sideways, out=sideways)
