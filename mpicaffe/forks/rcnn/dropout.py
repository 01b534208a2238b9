"""Dropout with `scale_train: false`, as the ZF nets were trained."""

from mpicaffe.core.storage import Storage
from mpicaffe.layers import dropout


class Dropout(dropout.Dropout):
    """In either phase it gives Caffe's result times the share of values that is kept."""

    def _apply(self, source: Storage, target: Storage) -> None:
        super()._apply(source, target)
        target.modify(self._format.layout)[...] *= 1 - self.param.dropout_param.dropout_ratio
