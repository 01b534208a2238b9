"""Caffe's layers, written once for every engine. Importing this package registers them."""

from mpicaffe.layers import (
    accuracy,
    batch_norm,
    concat,
    convolution,
    data,
    dropout,
    eltwise,
    inner_product,
    inputs,
    losses,
    lrn,
    pooling,
    relu,
    scale,
    softmax,
    split,
)

__all__ = [
    "accuracy",
    "batch_norm",
    "concat",
    "convolution",
    "data",
    "dropout",
    "eltwise",
    "inner_product",
    "inputs",
    "losses",
    "lrn",
    "pooling",
    "relu",
    "scale",
    "softmax",
    "split",
]
