"""video-caffe: chuckcho/video-caffe. C3D and TSN build on its reader of clips and its pooling."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "video-caffe",
        layers={
            "VideoData": Meaning(
                "data:VideoData", fits=lambda layer: layer.video_data_param.HasField("source")
            ),
            "NdConvolution": Meaning(rewrite="convolution:respell"),
            "NdPooling": Meaning("pooling:NdPooling", export="export:pooling"),
        },
    )
)
