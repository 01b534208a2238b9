"""LRN across a few channels, as in AlexNet and GoogLeNet."""

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda import windows
from mpicaffe.engines.cuda.launcher import THREADS, blocks_for, vector_width

_REACH = 2  # as in the kernels


def fits(spec: operations.LRNSpec, engine: object) -> bool:
    return spec.across_channels and spec.size // 2 <= _REACH and spec.k > 0 and spec.alpha >= 0


class LRNAcross(windows.LRN):
    def forward(self, x: ndarray, y: ndarray) -> None:
        if not self._run("lrn_across", x, y):
            super().forward(x, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        if not self._run("lrn_across_backward", x, dy, dx):
            super().backward(x, dy, dx)

    def _run(self, kernel: str, *arrays: ndarray) -> bool:
        """Returns False, and does nothing, unless there are pixels and a block can hold one."""
        spec, count, channels = self.spec, arrays[0].size, self.spec.shape[1]
        width = vector_width(channels, *arrays)
        if not count or channels > THREADS * width:
            return False
        pixels, vectors = count // channels, channels // width
        block = vectors, THREADS // vectors
        settings = pixels, spec.size // 2, spec.k, spec.alpha / spec.size, spec.beta
        grid = (blocks_for(pixels, block[1]),)
        self.kernels.launch(kernel, grid, block, *settings, *arrays, width=width)
        return True
