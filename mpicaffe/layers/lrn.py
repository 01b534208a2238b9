"""Local response normalisation."""

from collections.abc import Sequence

from mpicaffe.engines import operations
from mpicaffe.errors import require
from mpicaffe.formats.schema import LRNParameter
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


def reads_k(options: LRNParameter) -> bool:
    return options.norm_region == options.ACROSS_CHANNELS or options.engine == options.CUDNN


@register_layer("LRN")
class LRN(Layer):
    bottoms = tops = (1, 1)
    reads = ("lrn_param",)
    works_in_place = True
    saves = Saves(bottoms=1)
    is_capturable = True
    op: operations.LRN

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.lrn_param, bottom[0].shape
        require(options.local_size % 2, "local_size must be odd")
        require(
            len(shape) == 4, f"needs a bottom with four axes, but {self.describe_bottoms(bottom)}"
        )
        across = options.norm_region == LRNParameter.ACROSS_CHANNELS
        if not reads_k(options):
            self.report_ignored(options, ["k"], "WITHIN_CHANNEL uses 1, except with engine: CUDNN")
        k = options.k if reads_k(options) else 1.0
        spec = operations.LRNSpec(shape, across, options.local_size, options.alpha, options.beta, k)
        self.op = self.engine.prepare(spec)
        top[0].reshape(*shape, layout=self.op.layout, dtype=self.op.format.dtype)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._x = x = bottom[0].values.read(*self.op.format)
        self.op.forward(x, top[0].values.write(*self.op.format))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            form = self.op.format
            self.op.backward(self._x, top[0].grads.read(*form), bottom[0].grads.write(*form))
