"""What NVCaffe assumes of a net that does not say."""

from collections.abc import Sequence

from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.log import log


def adapt(net: NetParameter, layers: Sequence[LayerParameter]) -> None:
    norms = [layer.batch_norm_param for layer in layers if layer.type == "BatchNorm"]
    unmarked = [options for options in norms if not options.HasField("scale_bias")]
    for options in unmarked:
        options.scale_bias = False
    if unmarked:
        log.info("Dialect nvcaffe (NVCaffe): every BatchNorm is NVCaffe's")
    log.warning(
        "Dialect nvcaffe: NVCaffe's total batch_size is not applied: "
        "batch_size is per rank, and test_iter is for all ranks"
    )
