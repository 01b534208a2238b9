"""Running a trained net on image files."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.images import read_image
from mpicaffe.data.source import Record, Source
from mpicaffe.data.transformer import Transformer, read_mean_image, transform_spec
from mpicaffe.data.workers import Workers
from mpicaffe.engines.layout import Shape
from mpicaffe.errors import format_shape, located, require
from mpicaffe.formats.schema import TransformationParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.tools.detections import Detection, Frame
from mpicaffe.tools.features import read_blob
from mpicaffe.tools.output import printable
from mpicaffe.tools.preprocessing import Preprocessing


class _Files(Source):
    def __init__(self, paths: Sequence[str], preprocessing: Preprocessing) -> None:
        self._paths, self._preprocessing = paths, preprocessing
        self.frames: dict[int, Frame] = {}  # of the files that have been read

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, index: int) -> Record:
        original = read_image(self._paths[index], color=self._preprocessing.channels == 3)
        with located(self._paths[index]):
            image, corners = self._preprocessing.fit(original)
        size = self._preprocessing.crop or image.shape[:2]
        whole = image.shape[:2]
        if resized := self._preprocessing.resized_crop:  # the transformer will scale it
            whole = resized.scaled_size(*whole)
            corners = corners * np.tile(np.divide(whole, image.shape[:2])[::-1], 2)
        margin = np.subtract(whole, size)[::-1] // 2
        unit = self._preprocessing.box_unit(size)[::-1]
        self.frames[index] = Frame((corners.reshape(2, 2) - margin) / unit, original.shape[:2])
        return Record(image.transpose(2, 0, 1), 0)

    def describe(self, index: int) -> str:
        return self._paths[index]


def image_input(net: Net) -> str:
    sources = [node.layer.param for node in net.nodes if not node.bottom and not node.layer.blobs]
    read = {name for node in net.nodes for name in node.layer.param.bottom}
    tops = [(layer.type, top) for layer in sources for top in layer.top if top in read]
    found = ", ".join(
        f'"{top}" ({kind}, {format_shape(net.blobs[top].shape)})' for kind, top in tops
    )
    require(
        [kind for kind, _ in tops] == ["Input"]
        and len(shape := net.blobs[tops[0][1]].shape) == 4
        and shape[1] in (1, 3),
        f"{net.origin}: predict needs a net that reads just grey or colour images, from an Input, "
        f"Data, ImageData or SegmentationData layer; this one reads {found or 'nothing'}",
    )
    return tops[0][1]


def deploy_preprocessing(
    net: Net, transform: TransformationParameter, size: tuple[int, int] | None
) -> Preprocessing:
    """Without a resized crop, images get `size`, or the mean file's, or the input's.

    The input is their centre.
    """
    _, channels, height, width = net.blobs[image_input(net)].shape
    if transform.HasField("resized_crop_param"):
        transform.crop_h, transform.crop_w = height, width
        return Preprocessing(channels, size, transform)
    mean = read_mean_image(transform)
    size = size or ((height, width) if mean is None else (mean.shape[1], mean.shape[2]))
    if size != (height, width):
        require(
            height <= size[0] and width <= size[1],
            f"{net.origin}: its input of {height}x{width} is no crop of {format_shape(size)}",
        )
        transform.crop_h, transform.crop_w = height, width
    return Preprocessing(channels, size, transform)


def own_shape(path: str, preprocessing: Preprocessing) -> Shape:
    """That of one file, for a net whose input has no one size."""
    return _Files([path], preprocessing).read(0).pixels.shape


def scores(
    net: Net, output: str, preprocessing: Preprocessing, paths: Sequence[str]
) -> Iterator[np.ndarray]:
    """For each file, one score for each class."""
    size, shape = net.blobs[image_input(net)].shape[0], net.blobs[output].shape
    require(
        shape[:1] == (size,) and sum(axis > 1 for axis in shape[1:]) <= 1,
        f'{net.origin}: "{output}" is {format_shape(shape)}, which is not one score for each '
        "class; --blob names another" + ", and --masks writes masks" * (len(shape) == 4),
    )
    for frames in _passes(net, preprocessing, paths):
        yield from read_blob(net, output).reshape(size, -1)[: len(frames)].copy()


def detections(
    net: Net, output: str, preprocessing: Preprocessing, paths: Sequence[str]
) -> Iterator[list[Detection]]:
    """For each file, what a detector finds in it."""
    for frames in _passes(net, preprocessing, paths):
        rows = read_blob(net, output)[0, 0]
        yield from [frame.place(rows[rows[:, 0] == image]) for image, frame in enumerate(frames)]


def _passes(net: Net, preprocessing: Preprocessing, paths: Sequence[str]) -> Iterator[list[Frame]]:
    """Runs the net on one batch after another. Copies of the last file fill up the last one."""
    engine, target = net.context.engine, net.blobs[image_input(net)]
    size, files = target.shape[0], _Files(paths, preprocessing)
    transformer = Transformer(preprocessing.transform, files, training=False)
    mean = engine.from_host(transformer.mean.astype(engine.dtype, order="C"))
    op = engine.prepare(transform_spec(preprocessing.transform, transformer.shape[0]))
    batch, workers = Batch(engine), Workers(engine.threads)
    workers.is_late = True  # nothing is read ahead
    try:
        for start in range(0, len(paths), size):
            positions = range(start, start + size)
            indices = [min(position, len(paths) - 1) for position in positions]
            transformer.fill(batch, BatchRequest(positions, indices, 0, workers))
            batch.send()
            if batch["crops"].shape != target.shape:
                target.reshape(*batch["crops"].shape)
            op.apply(batch["crops"], batch["placement"], mean, target.values.write(op.layout))
            batch.release()
            net.forward()
            yield [files.frames.pop(index) for index in dict.fromkeys(indices)]
    finally:
        workers.close()


def top_classes(
    paths: Sequence[str], rows: Iterable[np.ndarray], names: Sequence[str], top: int
) -> Iterator[str]:
    """Lines of the file, the score, the label and any name, separated by tabs."""
    for path, row in zip(paths, rows, strict=True):
        if names and len(names) != len(row):
            log.warning("There are %d class names for %d scores", len(names), len(row))
        for label in np.argsort(-row, kind="stable")[:top]:
            fields = path, f"{row[label]:.4f}", str(label), *names[label : label + 1]
            yield "\t".join(map(printable, fields))
