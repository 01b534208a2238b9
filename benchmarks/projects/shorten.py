"""Run a pycaffe script that has its number of steps written in, for fewer and without an edit.

Its first `solver.step` makes that many iterations and a snapshot, and its second ends the script.
"""

import argparse
import runpy
import sys
import tempfile
from pathlib import Path

from google.protobuf import text_format

import mpicaffe as caffe
from mpicaffe.proto import caffe_pb2


def shorten(iterations: int, iter_size: int | None) -> None:
    start, step = caffe.SGDSolver.__init__, caffe.SGDSolver.step

    def start_smaller(solver: caffe.SGDSolver, path: str) -> None:
        param = text_format.Parse(Path(path).read_text(), caffe_pb2.SolverParameter())
        param.iter_size = iter_size
        with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
            print(param, file=file, flush=True)
            start(solver, file.name)

    def step_once(solver: caffe.SGDSolver, _: int) -> None:
        if solver.iter:
            sys.exit()
        step(solver, iterations)
        solver.snapshot()

    caffe.SGDSolver.step = step_once
    if iter_size:
        caffe.SGDSolver.__init__ = start_smaller


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--iter_size", type=int, help="in place of the solver's")
    parser.add_argument("iterations", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args()
    shorten(options.iterations, options.iter_size)
    sys.argv, sys.path[0] = options.command, str(Path(options.command[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
