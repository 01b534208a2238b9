"""Dropout with `scale_train`, which the ZF nets switch off."""

from typing import Any

from mpicaffe.core.storage import Storage
from mpicaffe.layers import dropout


def gain(options: Any) -> float:
    """In either phase, the result is Caffe's times this."""
    return 1 if options.scale_train else 1 - options.dropout_ratio


class Dropout(dropout.Dropout):
    def _apply(self, source: Storage, target: Storage) -> None:
        super()._apply(source, target)
        target.modify(self._format.layout)[...] *= gain(self.param.dropout_param)
