"""What the forks' readers of clips share. All frames of a clip are augmented alike."""

import copy
from collections.abc import Iterable
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mpicaffe.data import label_order
from mpicaffe.data.augment.appearance import appearance_steps
from mpicaffe.data.augment.framing import Framing
from mpicaffe.data.augment.options import FIELDS
from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.images import resize_image
from mpicaffe.data.transformer import mean_values, read_mean_image, transform_spec
from mpicaffe.engines import operations
from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.errors import format_shape, located, require
from mpicaffe.forks.videocaffe.clips import ClipList
from mpicaffe.forks.videocaffe.pooling import as_images
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.data_base import PrefetchingLayer

Frames = list[np.ndarray]  # each of rows, columns and channels
MAX_FRAMES = 1 << 12  # in one clip
_TRANSFORMS = ("scale", "mirror", "crop_size", "mean_file", "mean_value", *FIELDS)


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class ClipLayer(PrefetchingLayer):
    """Gives clips x channels x frames x rows x columns."""

    tops = (1, 2)
    reads = ("video_data_param", "transform_param")
    own_transforms: ClassVar[tuple[str, ...]] = ()  # more fields of transform_param that it reads
    param: Any
    source: ClipList
    op: operations.Transform
    classes = 0  # if set, a clip's labels are a row of so many ones and zeros

    def open_list(self, options: Any) -> ClipList:
        """Check the fork's own options too."""
        raise NotImplementedError

    def read_frames(self, index: int, random: Random) -> Frames:
        raise NotImplementedError

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, transform = self.param.video_data_param, self.param.transform_param
        self.require_options("video_data_param", "source", "batch_size", "new_length")
        require(
            bool(options.new_height) == bool(options.new_width),
            "give both new_height and new_width, or neither",
        )
        require(options.new_length <= MAX_FRAMES, f"new_length is past the limit of {MAX_FRAMES}")
        unread = set(transform.DESCRIPTOR.fields_by_name) - {*_TRANSFORMS, *self.own_transforms}
        self.report_ignored(transform, sorted(unread), "a reader of clips does not use it")
        single = ["video_type", "video_file", "device_id", "skip_frames"]
        self.report_ignored(options, single, "source names the videos")
        self.report_moved(options)
        self.batch_size, self.shuffles = options.batch_size, options.shuffle
        self.source_name, self.rand_skip = options.source, options.rand_skip
        self.training, self.is_random = self.phase == schema.TRAIN, True
        self.source = self.open_list(options)
        self._framing = framing = Framing(transform, training=self.training)
        image = read_mean_image(transform)
        self._mean_size = None if image is None or framing.resize else image.shape[1:]
        with located(self.source.place(0)):
            frames = self._read(0, Random(0))
            framed = framing(frames[:1], Random(0))[0].shape[:2]
        self._mean_image = None if image is None else framing.fit_mean(image)
        *size, channels = frames[0].shape
        self.size = (transform.crop_size,) * 2 if transform.crop_size else tuple(size)
        self.clip_shape = (len(frames), channels, *self.size)
        self.geometry = {"mirror": "true"} if transform.mirror else {}
        if self.training and framed != self.size:
            slack = np.subtract(framed, self.size)
            self.geometry["the margin that a random crop leaves"] = format_shape(slack)
        if self.training and framing.pad:
            self.geometry["crop_pad"] = str(framing.pad)
        if resize := framing.resize:
            self.geometry["the resized crop"] = f"{resize.describe()} from {format_shape(size)}"
        mean = self.arrange_mean(self._mean_image)
        by_frame = mean.reshape(-1, channels, *mean.shape[1:])
        self._appearance = appearance_steps(transform, by_frame) if self.training else []
        self.report_unused_appearance(channels)
        self._mean = self.engine.from_host(mean.astype(self.engine.dtype, order="C"))
        scales = transform_spec(transform, channels).scales
        # A fork may stack a clip's frames as the channels of one image.
        self.op = self.engine.prepare(operations.TransformSpec(scales * (len(mean) // channels)))
        data, labels = self.top_shapes()
        top[0].reshape(self.batch_size, *data, layout=Layout.CHANNELS_LAST)
        for blob in top[1:]:
            blob.reshape(self.batch_size, *labels)
        # The prefetch thread ends with the layer, and so must not hold the layer itself.
        self.reader = copy.copy(self)
        self.seek(0)

    def top_shapes(self) -> tuple[Shape, Shape]:
        """Of one clip, and of its labels."""
        length, channels, *size = self.clip_shape
        return (channels, length, *size), (self.classes,) if self.classes else ()

    def arrange_mean(self, image: np.ndarray | None) -> np.ndarray:
        """For the engine, which takes each frame for an image: the frames' means, end to end."""
        length, channels = self.clip_shape[:2]
        transform = self.param.transform_param
        if image is None:
            return mean_values(transform, channels)
        frames, rest = divmod(len(image), channels)
        require(
            not rest and (frames == 1 or frames >= length),
            f"the mean file {transform.mean_file} has {len(image)} planes, "
            f"but a clip has {length} frame(s) of {channels} channel(s)",
        )
        cube = image.reshape(channels, -1, *image.shape[1:])[:, :length]
        cube = np.broadcast_to(cube, (channels, length, *image.shape[1:]))
        return cube.reshape(channels, -1, image.shape[2])

    def place(self, batch: Batch, placement: np.ndarray) -> None:
        """Store where each of the engine's images lies in the mean, and whether it is mirrored."""
        length = self.clip_shape[0]
        frames = batch.array("placement", (len(placement) * length, 3), np.int64)
        frames[...] = np.repeat(placement, length, axis=0)
        if self._mean_image is not None:
            frames[:, 0] += np.tile(np.arange(length) * self._mean_image.shape[1], len(placement))

    def choose_crop(self, height: int, width: int, random: Random) -> Crop:
        slack = height - self.size[0], width - self.size[1]
        top, left = (random.randrange(room + 1) if self.training else room // 2 for room in slack)
        return Crop(top, left, *self.size)

    def before_mirror(self, clip: np.ndarray) -> None:
        """Change the frames x channels x rows x columns of a clip that the engine will mirror."""

    def fill(self, batch: Batch, request: BatchRequest) -> None:
        count, labels = len(request.indices), [self.source.labels(i) for i in request.indices]
        crops = batch.array("crops", (count, *self.clip_shape), np.uint8)
        placement, draws = np.empty((count, 3), np.int64), request.draws().tolist()

        def work(items: range) -> None:
            for item in items:
                index = request.indices[item]
                with located(self.source.place(index)):
                    placement[item] = self._cut(index, draws[item], crops[item])

        request.workers.run(work, range(count))
        batch.corners = placement[:, :2].copy() if self.training else None
        if self._framing.resize:  # the mean then has the size of a crop
            placement[:, :2] = 0
        self.place(batch, placement)
        for step in self._appearance:
            step(crops, request)
        rows = batch.array("labels", (count, self.classes or 1), np.float64)
        rows[...] = 0 if self.classes else labels
        for row, ones in zip(rows, labels, strict=True) if self.classes else ():
            row[ones] = 1

    def deliver(self, batch: Batch, top: Blobs) -> None:
        for blob in top:
            if blob.shape[0] != len(batch.indices):  # an exact test's last batch may be short
                blob.reshape(len(batch.indices), *blob.shape[1:], layout=blob.layout)
        crops = batch["crops"].reshape(len(batch["placement"]), -1, *self.size)
        images = as_images(top[0].values.write(Layout.CHANNELS_LAST), crops.shape)
        self.op.apply(crops, batch["placement"], self._mean, images)
        for blob in top[1:]:
            self.copy_to([blob], [batch["labels"].reshape(blob.shape)])

    def sample_labels(self, top: int) -> Iterable[float | None]:
        last = len(self.source) - 1
        indices = [*range(min(last, label_order.SAMPLE)), last] if top and not self.classes else []
        return [self.source.labels(index)[0] for index in indices]

    def _cut(self, index: int, draws: list[int], clip: np.ndarray) -> tuple[int, int, bool]:
        """Fill `clip`. Returns its corner, and whether it is to be mirrored."""
        transform = self.param.transform_param
        frames = self._read(index, Random(draws[0]))
        size = frames[0].shape[:2]
        require(
            transform.crop_size or size == self.size,
            f"its frames are {format_shape(size)}, but the first clip's are "
            f"{format_shape(self.size)}; give new_height and new_width, or a crop_size",
        )
        random = Random(draws[1])
        frames = self._framing(frames, random)
        top, left, height, width = self.choose_crop(frames[0].shape[0], frames[0].shape[1], random)
        for target, frame in zip(clip, frames, strict=True):
            part = frame[top : top + height, left : left + width]
            target[...] = resize_image(part, self.size[0], self.size[1]).transpose(2, 0, 1)
        if mirrors := bool(transform.mirror and draws[2] % 2):
            self.before_mirror(clip)
        return top, left, mirrors

    def _read(self, index: int, random: Random) -> Frames:
        options, transform = self.param.video_data_param, self.param.transform_param
        frames = self.read_frames(index, random)
        if options.new_height:
            frames = [resize_image(each, options.new_height, options.new_width) for each in frames]
        size, *others = dict.fromkeys(frame.shape[:2] for frame in frames)
        found = f"its frames are {' and '.join(map(format_shape, [size, *others[:1]]))}"
        require(not others, f"{found}; give new_height and new_width")
        fits = self._framing.resize or min(size) + 2 * self._framing.pad >= transform.crop_size
        require(fits, f"{found}, which is smaller than crop_size")
        if self._mean_size:
            fault = f"the mean file {transform.mean_file} has {format_shape(self._mean_size)}"
            require(self._mean_size == size, f"{found}, but {fault}")
        return frames
