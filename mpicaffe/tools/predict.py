"""Scoring image files with a trained net."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mpicaffe.data.batch import Batch, BatchRequest
from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.source import Record, Source
from mpicaffe.data.transformer import Transformer, read_mean_image
from mpicaffe.data.workers import Workers
from mpicaffe.engines import operations
from mpicaffe.errors import format_shape, require
from mpicaffe.formats.schema import TransformationParameter
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.tools.deploy import Preprocessing
from mpicaffe.tools.features import read_blob
from mpicaffe.tools.output import printable


class _Files(Source):
    def __init__(self, paths: Sequence[str], preprocessing: Preprocessing) -> None:
        self._paths, self._preprocessing = paths, preprocessing

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, index: int) -> Record:
        preprocessing = self._preprocessing
        image = read_image(self._paths[index], color=preprocessing.channels == 3)
        if preprocessing.size:
            image = resize_image(image, *preprocessing.size)
        elif preprocessing.short_side:
            old = image.shape[:2]
            height, width = (side * preprocessing.short_side // min(old) for side in old)
            image = resize_image(image, height, width)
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
        f"Data or ImageData layer; this one reads {found or 'nothing'}",
    )
    return tops[0][1]


def deploy_preprocessing(
    net: Net, transform: TransformationParameter, size: tuple[int, int] | None
) -> Preprocessing:
    """Images get `size`, or the mean file's, or the input's; the input is their centre."""
    _, channels, height, width = net.blobs[image_input(net)].shape
    mean = read_mean_image(transform)
    size = size or ((height, width) if mean is None else (mean.shape[1], mean.shape[2]))
    if size != (height, width):
        require(
            height <= size[0] and width <= size[1],
            f"{net.origin}: its input of {height}x{width} is no crop of {format_shape(size)}",
        )
        transform.crop_h, transform.crop_w = height, width
    return Preprocessing(channels, size, transform)


def scores(
    net: Net, output: str, preprocessing: Preprocessing, paths: Sequence[str]
) -> Iterator[np.ndarray]:
    """For each file, one score for each class."""
    engine, target = net.context.engine, net.blobs[image_input(net)]
    size, shape = target.shape[0], net.blobs[output].shape
    require(
        shape[:1] == (size,) and sum(axis > 1 for axis in shape[1:]) <= 1,
        f'{net.origin}: "{output}" is {format_shape(shape)}, which is not one score for each '
        "class; --blob names another",
    )
    transformer = Transformer(preprocessing.transform, _Files(paths, preprocessing), training=False)
    mean = engine.from_host(transformer.mean.astype(engine.dtype, order="C"))
    op = engine.prepare(operations.TransformSpec(preprocessing.transform.scale))
    batch, workers = Batch(engine), Workers(engine.threads)
    workers.is_late = True  # nothing is read ahead
    try:
        for start in range(0, len(paths), size):
            positions = range(start, start + size)
            indices = [min(position, len(paths) - 1) for position in positions]
            transformer.fill(batch, BatchRequest(positions, indices, 0, workers))
            batch.send()
            op.apply(batch["crops"], batch["placement"], mean, target.values.write(op.layout))
            batch.release()
            net.forward()
            yield from read_blob(net, output).reshape(size, -1)[: len(paths) - start].copy()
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
