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
            "Normalize": Meaning(
                "normalize:Normalize",
                export="export:normalize",
                fits=lambda layer: not any(map(layer.HasField, ("norm_param", "normalize_param"))),
                blobs=(0,),
                is_rare=True,
            ),
            "Scatter": _COLLECTIVE,
        },
    )
)
