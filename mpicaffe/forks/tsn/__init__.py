"""TSN and the two-stream nets: yjxiong/caffe."""

from mpicaffe.core.forks import Fork, Meaning, declare

_COLLECTIVE = Meaning("gather:Gather", export="export:gather")

declare(
    Fork(
        __name__,
        "TSN",
        layers={
            "VideoData": Meaning(
                "data:VideoData", fits=lambda layer: layer.video_data_param.HasField("source")
            ),
            "BN": Meaning(
                "mpicaffe.forks.pspnet.bn:BN", export="mpicaffe.forks.pspnet.export:bn", blobs=(4,)
            ),
            "Gather": _COLLECTIVE,
            "Scatter": _COLLECTIVE,
        },
    )
)
