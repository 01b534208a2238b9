"""AMSoftmax and NormFace: happynear/caffe-windows."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "AMSoftmax",
        layers={
            "ChannelScale": Meaning("norms:ChannelScale", export="export:channel_scale"),
            "Flip": Meaning("flip:Flip", export="export:flip"),
            "InnerProduct": Meaning(
                "scores:InnerProduct",
                export="export:inner_product",
                fits=lambda layer: layer.inner_product_param.HasField("normalize"),
            ),
            "LabelSpecificAdd": Meaning("scores:LabelSpecificAdd"),
            "Normalize": Meaning("norms:Normalize", export="export:normalize", blobs=(0,)),
        },
    )
)
