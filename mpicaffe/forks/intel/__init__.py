"""Intel Caffe: intel/caffe. The core reads the fields that mark its files; this is for the rest."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare


def _pads(layer: Any) -> bool:
    return layer.transform_param.HasField("pad")


declare(
    Fork(
        __name__,
        "Intel Caffe",
        layers={
            "Data": Meaning("padded_data:Data", fits=_pads),
            "ImageData": Meaning("padded_data:ImageData", fits=_pads),
        },
        adapt="defaults:adapt",
        offers={
            "filler": {"gabor": "gabor:fill"},
            "preprocessing": {"intel": "padded_data:Preprocessing"},
            "test offset": {"test_offset": "defaults:test_offset"},
        },
    )
)
