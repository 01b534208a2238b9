"""An operation and its kernel, declared outside the engines."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from mpicaffe.engines.base import Operation, Spec
from tests.support.nets import engine

SPEC = """
from dataclasses import dataclass
from mpicaffe.engines.base import Operation, Spec

@dataclass(frozen=True)
class GainSpec(Spec):
    gain: float

class Gain(Operation):
    def apply(self, x):
        x *= self.spec.gain

GainSpec.register("reference", Gain)
GainSpec.register("cpu", "gain_kernel:Gain", when=lambda spec, engine: spec.gain > 0)
"""
KERNEL = """
import gain
from mpicaffe.engines.cpu.jit import kernel, parts_for, share

class Gain(gain.Gain):
    name = "compiled"

    def apply(self, x):
        _multiply(parts_for(self.engine, x.size), x, self.spec.gain)

@kernel
def _multiply(part, parts, x, factor):
    start, stop = share(len(x), part, parts)
    for i in range(start, stop):
        x[i] *= factor
"""
SCRIPT = """
import sys
import numpy as np
from gain import GainSpec
from mpicaffe.engines import create_engine

def show(name, gain):
    op, x = create_engine(name, threads=2).prepare(GainSpec(gain)), np.ones(1 << 17, np.float32)
    op.apply(x)
    print(op.name, *np.unique(x))

show("reference", 2)
assert "numba" not in sys.modules
for gain in (2, 0.5, -1):
    show("tuned", gain)
"""


@pytest.mark.usefixtures("folder")
def test_a_kernel_from_another_folder_runs_where_it_fits_and_follows_its_source():
    def run(kernel):
        Path("gain_kernel.py").write_text(kernel)
        environment = os.environ | {"NUMBA_CACHE_DIR": os.path.abspath("cache")}
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    Path("gain.py").write_text(SPEC)
    assert run(KERNEL) == ["reference 2.0", "compiled 2.0", "compiled 0.5", "reference -1.0"]
    assert list(Path("cache").rglob("*gain_kernel_multiply*.nbc"))
    assert run(KERNEL.replace("*=", "+="))[1:3] == ["compiled 3.0", "compiled 1.5"]


def test_a_spec_without_an_implementation_is_refused_by_name():
    @dataclass(frozen=True)
    class DeviceOnlySpec(Spec):
        pass

    DeviceOnlySpec.register("cuda", Operation)
    with pytest.raises(NotImplementedError, match=r"reference engine .*DeviceOnlySpec"):
        engine("reference").prepare(DeviceOnlySpec())
