"""LRCN: LisaAnne/lisa-caffe-public. Its recurrent layers became Caffe's own."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare


def _has_its_fields(layer: Any) -> bool:
    sizes = map(layer.image_data_param.HasField, ("min_height", "min_width"))
    return layer.transform_param.HasField("flow") or any(sizes)


declare(
    Fork(
        __name__,
        "LRCN",
        layers={
            "Data": Meaning("data:Data", fits=_has_its_fields),
            "ImageData": Meaning("data:ImageData", fits=_has_its_fields),
        },
    )
)
