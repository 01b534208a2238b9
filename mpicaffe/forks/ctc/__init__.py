"""Connectionist temporal classification: xmfbit/warpctc-caffe. Its Permute is SSD's."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__,
        "warpctc-caffe",
        layers={
            "ContinuationIndicator": Meaning(
                "sequences:ContinuationIndicator", export="export:continuation_indicator"
            ),
            "CtcLoss": Meaning("loss:CtcLoss"),
            "LabelsequenceAccuracy": Meaning("sequences:LabelsequenceAccuracy"),
        },
    )
)
