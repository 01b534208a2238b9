"""What Intel's builds assume of a net that does not say, and when they test."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.log import log


def adapt(net: NetParameter, layers: Sequence[LayerParameter]) -> None:
    unmarked = [layer for layer in layers if not (layer.engine or net.engine)]
    for layer in unmarked:
        layer.engine = "MKLDNN"
    if unmarked:
        log.info("Dialect intel (Intel Caffe): layers that name no engine have MKLDNN")


def test_offset(solver: Any) -> int:
    return solver.test_offset
