"""The flags that the commands around training share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mpicaffe.cli.flags import Arguments, Flag, Integer, Switch
from mpicaffe.cli.job import Job
from mpicaffe.log import log
from mpicaffe.tools.deploy import Deployment

BACKEND = Flag("the kind of database", "lmdb", ("lmdb", "leveldb"))
OVERWRITE = Switch("replace the output if it exists")
IMAGE_FLAGS = {
    "gray": Switch("use one channel instead of B, G, R"),
    "resize_height": Integer("the rows that each image is resized to", "0"),
    "resize_width": Integer("the columns", "0"),
}


def image_size(arguments: Arguments) -> tuple[int, int] | None:
    height, width = max(arguments.resize_height, 0), max(arguments.resize_width, 0)
    if bool(height) != bool(width):
        log.warning("As in Caffe, --resize_height or --resize_width alone is ignored")
    return (height, width) if height and width else None


def load_deployment(arguments: Arguments, job: Job, blobs: Sequence[str]) -> Deployment:
    """--model, with what IMAGE_FLAGS say about a training net's images."""
    deployment = Deployment(job.read_model(), arguments.model, blobs)
    if preprocessing := deployment.preprocessing:
        preprocessing.size = image_size(arguments) or preprocessing.size
        if "gray" in arguments.given:
            preprocessing.channels = 1 if arguments.gray else 3
    elif "gray" in arguments.given:
        log.warning("--gray is ignored: the net's input gives the number of channels")
    return deployment


@contextmanager
def warnings_only() -> Iterator[None]:
    """A net's long account of itself would bury a short answer."""
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)
