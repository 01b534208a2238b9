"""What NVCaffe assumes of a net that does not say."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.errors import require
from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.log import log
from mpicaffe.net.places import in_layer

_BATCHED: tuple[Any, ...] = (
    *("data_param", "hdf5_data_param", "image_data_param"),
    *("memory_data_param", "window_data_param"),
)


def adapt(net: NetParameter, layers: Sequence[LayerParameter]) -> None:
    norms = [layer.batch_norm_param for layer in layers if layer.type == "BatchNorm"]
    unmarked = [options for options in norms if not options.HasField("scale_bias")]
    for options in unmarked:
        options.scale_bias = False
    if unmarked:
        log.info("Dialect nvcaffe (NVCaffe): every BatchNorm is NVCaffe's")


def divide_batches(layers: Sequence[LayerParameter], ranks: int) -> None:
    """Its `batch_size` is for all GPUs. In a test each of them runs `test_iter` parts of batches,
    which are the records of our `test_iter` whole ones, so those stay as they are.
    """
    for layer in layers:
        for options in (getattr(layer, field) for field in _BATCHED if layer.HasField(field)):
            total = options.batch_size
            with in_layer(layer):
                require(
                    total % ranks == 0,
                    f"in the dialect nvcaffe batch_size is for all ranks, "
                    f"and {ranks} ranks cannot share {total} evenly",
                )
            options.batch_size = total // ranks
            log.info(
                'Dialect nvcaffe (NVCaffe): "%s" has a batch of %d, which is %d for each rank',
                *(layer.name, total, options.batch_size),
            )
