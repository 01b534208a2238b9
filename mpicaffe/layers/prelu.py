"""PReLU: a leaky ReLU whose slopes are learned."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.arrays import channel_sums, per_channel
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.neurons import Neuron


@register_layer("PReLU")
class PReLU(Neuron):
    reads = ("prelu_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.prelu_param
        filler = options.filler if options.HasField("filler") else FillerParameter(value=0.25)
        self.add_parameter(*() if options.channel_shared else bottom[0].shape[1:2], filler=filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        found, slopes = self.describe_bottoms(bottom), self.blobs[0]
        require(len(bottom[0].shape) >= 2, f"needs a bottom with two axes or more, but {found}")
        require(
            slopes.shape in ((), bottom[0].shape[1:2]),
            f"{found}, but the slopes are for {slopes.count} channels",
        )
        super().reshape(bottom, top)

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        leak = self.xp.minimum(x, 0)
        leak *= per_channel(self.parameter(0), x.ndim)
        self.xp.maximum(x, 0, out=y)
        y += leak

    def slope(self, known: np.ndarray) -> np.ndarray:
        positive = known > 0
        slope = (~positive).astype(known.dtype)
        slope *= per_channel(self.parameter(0), known.ndim)
        slope += positive
        return slope

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if self.param_propagate_down[0]:
            terms = self.xp.minimum(self.known, 0)
            terms *= top[0].grads.read(self._layout)
            with self.parameter_gradient(0) as gradient:
                sums = channel_sums(terms)
                gradient[...] = sums if gradient.ndim else sums.sum()
        super().backward(top, propagate_down, bottom)
