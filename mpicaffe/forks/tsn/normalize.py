"""TSN's Normalize: each sample as a whole gets an L2 norm of 1."""

from mpicaffe.forks.amsoftmax import norms
from mpicaffe.layers.base import Blobs


class Normalize(norms.Normalize):
    tops = (1, 1)
    eps = 1e-30  # the fork has none, and makes NaN of a sample of zeros

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0]
        self.shape = x.num, x.channels * x.height * x.width, 1
        top[0].reshape(x.num, x.channels, x.height, x.width)
