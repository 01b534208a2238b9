"""What the GPU's operations share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mpicaffe.engines.layout import Format, Layout

if TYPE_CHECKING:
    from mpicaffe.engines.cuda.engine import CudaEngine


class OnDevice:
    """Goes in front of an operation's abstract class."""

    name = "CUDA kernel"
    engine: Any
    layout = Layout.CHANNELS_LAST

    def __init__(self, spec: Any, engine: CudaEngine) -> None:
        self.spec, self.engine = spec, engine
        self.kernels = engine.kernels
        self.format = Format(self.layout, engine.activation_dtype)
        self.setup()

    def setup(self) -> None:
        """Allocate what the operation keeps."""

    def integers(self, *values: Any) -> np.ndarray:
        """A table of sizes for a kernel."""
        return self.engine.from_host(np.array(values, np.int32))
