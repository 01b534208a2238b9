"""A net's blobs as databases of float records."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from mpicaffe.errors import require, suggestion
from mpicaffe.formats.schema import Datum
from mpicaffe.net import Net
from mpicaffe.tools.database_writer import Writer
from mpicaffe.tools.progress import track

# float_data is not packed: each value follows its own key. NumPy writes that many times quicker.
_FLOAT_ENTRY = np.dtype([("key", "u1"), ("value", "<f4")])
_FLOAT_KEY = Datum(float_data=[0]).SerializeToString()[0]


def check_blob(net: Net, name: str) -> None:
    require(name in net.blobs, f'{net.origin}: has no blob "{name}"{suggestion(name, net.blobs)}')


def read_blob(net: Net, name: str) -> np.ndarray:
    blob = net.blobs[name]
    return net.context.engine.to_host(blob.values.read()).reshape(blob.shape)


def extract_features(net: Net, blobs: Mapping[Writer, str], batches: int) -> None:
    """One record for each item of each batch. The blobs must be visible in the context."""
    for _ in track(range(batches), batches, "batches"):
        net.forward()
        for writer, name in blobs.items():
            for record in _records(np.atleast_1d(read_blob(net, name))):
                writer.put(b"%010d" % writer.count, record)


def _records(batch: np.ndarray) -> Iterator[bytes]:
    channels, height, *further = (*batch.shape[1:], 1, 1)
    head = Datum(channels=channels, height=height, width=math.prod(further)).SerializeToString()
    entries = np.empty(batch.shape[1:], _FLOAT_ENTRY)
    entries["key"] = _FLOAT_KEY
    for item in batch:
        entries["value"] = item
        yield head + entries.tobytes()
