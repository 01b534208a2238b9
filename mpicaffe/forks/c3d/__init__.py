"""C3D: version 1.1 of facebookarchive/C3D."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "C3D",
        layers={
            "VideoData": Meaning(
                "data:VideoData", fits=lambda layer: layer.video_data_param.HasField("source")
            ),
            "Convolution3D": Meaning("layers:Convolution3D", export="export:convolution"),
            "Pooling3D": Meaning(
                "layers:Pooling3D", export="mpicaffe.forks.videocaffe.export:pooling"
            ),
        },
    )
)
