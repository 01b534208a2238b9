"""Drops solvers with the cycle collector off, and fails if anything of theirs is left."""

import gc
import threading
import weakref
from dataclasses import replace
from pathlib import Path

import caffe

from mpicaffe.formats.prototxt import read_solver
from mpicaffe.pycaffe.settings import job
from mpicaffe.solvers import Solver


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.add_parameter(1).data[...] = 1

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff


def parts(solver):
    nets = solver.net, *solver.test_nets
    layers = [node.layer for net in nets for node in net.nodes]
    space = solver.net.space
    arrays = space.gradients, space.statistics, *space.history
    return [
        weakref.ref(part)
        for part in (solver, solver.reducer, solver.optimizer, *nets, *layers, *arrays)
    ]


def own_threads():
    """Without those that play the part of a GPU."""
    return [each for each in threading.enumerate() if not each.name.startswith("stand-in GPU")]


def windows():
    return Path("/proc/self/maps").read_text().count("memfd:mpicaffe")


def require_gone(references):
    assert [reference() for reference in references if reference() is not None] == []
    assert own_threads() == threads
    assert not windows()


gc.disable()
threads = own_threads()

solver = caffe.get_solver("python.prototxt")
solver.add_callback(lambda: None, lambda: None)
solver.net.after_forward(lambda _: None)
solver.net.params["score"][1] = caffe.Net("net.prototxt", caffe.TEST).params["score"][1]
solver.step(3)
solver.snapshot()
solver.net.forward()
solver.net.backward()
solver.solve("python_iter_3.solverstate")
assert len(own_threads()) > len(threads)
kept, references = solver.net.params["score"][0].data, parts(solver._core)
values = kept.copy()
del solver
require_gone(references)

# As `train` builds it: updates overlap with backward, and a host's ranks share the weights.
solver = Solver(read_solver("solver.prototxt"), replace(job().create_context(), visible=()))
solver.step(3)
assert windows() == (caffe.solver_count() > 1)
references = parts(solver)
del solver
require_gone(references)

assert values.any() and (kept == values).all()
print("all gone")
