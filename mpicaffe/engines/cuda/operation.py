"""What the GPU's operations share."""

from typing import Any

import numpy as np

from mpicaffe.engines.cuda.engine import CudaEngine
from mpicaffe.engines.layout import Format, Layout


class OnDevice:
    """A GPU operation's first base class, in front of the reference that it replaces."""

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
