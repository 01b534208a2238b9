"""The tuned CPU engine: channels-last arrays and compiled kernels."""

import os

from mpicaffe.engines.cpu.engine import CpuEngine

# An idle OpenMP thread spins, by default for milliseconds, on a core that another job may need.
# This many turns bridge most gaps between two kernels. libgomp reads it as it loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = ["CpuEngine"]
