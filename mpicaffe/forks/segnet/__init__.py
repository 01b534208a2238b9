"""SegNet and ENet: alexgkendall/caffe-segnet, and TimoSaemann/caffe-enet, which adds one field."""

from typing import Any

from mpicaffe.core.forks import Fork, Meaning, declare


def _has_class_weights(layer: Any) -> bool:
    return layer.loss_param.HasField("weight_by_label_freqs") or layer.loss_param.class_weighting


declare(
    Fork(
        __name__,
        "SegNet",
        layers={
            "Accuracy": Meaning(
                "scores:Accuracy",
                fits=lambda layer: not layer.accuracy_param.HasField("ignore_label"),
            ),
            "BN": Meaning("bn:BN", export="export:bn", blobs=(2,)),
            "DenseImageData": Meaning("data:DenseImageData"),
            "Dropout": Meaning(
                "dropout:Dropout",
                export="export:dropout",
                fits=lambda layer: layer.dropout_param.HasField("sample_weights_test"),
            ),
            "SoftmaxWithLoss": Meaning("scores:SoftmaxWithLoss", fits=_has_class_weights),
            "Upsample": Meaning(
                "upsample:Upsample",
                export="export:upsample",
                fits=lambda layer: len(layer.bottom) == 2,
            ),
        },
    )
)
