"""Layers that let tests watch a job from inside, or break it. `param_str` holds a rank."""

import ctypes
import gc
import os
import signal
import time

import numpy as np

import mpicaffe
from mpicaffe.parallel.job import script_job
from mpicaffe.solvers import Solver


class Identity(mpicaffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff


@mpicaffe.register_layer("Fault")
class Fault(Identity):
    """In one slot of the fourth round, and once in a folder: fail, or send itself a signal."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        action, rank = self.param.python_param.param_str.split()
        if (self.batch_cursor.rounds, self.batch_cursor.slot) != (3, int(rank)):
            return
        if os.path.exists("fault_time"):
            return
        with open("fault_time", "w") as file:
            file.write(repr(time.time()))
        if action == "hang":
            time.sleep(300)
        if action == "seize":
            ctypes.PyDLL(None).sleep(300)
        if action == "raise":
            raise ZeroDivisionError("a bug in a layer")
        if action == "crash":
            ctypes.string_at(0)
        os.kill(os.getpid(), signal.Signals[action])


@mpicaffe.register_layer("Slow")
class Slow(Identity):
    """Sleeps in each forward pass of one slot. `param_str`: the seconds, and the slot."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        seconds, slot = self.param.python_param.param_str.split()
        time.sleep(float(seconds) * (self.batch_cursor.slot == int(slot)))


@mpicaffe.register_layer("BadGradient")
class BadGradient(Identity):
    """Hands back a NaN in the fourth round."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        self.is_due = self.batch_cursor.rounds == 3

    def backward(self, top, propagate_down, bottom):
        super().backward(top, propagate_down, bottom)
        if self.is_due:
            bottom[0].diff.flat[0] = np.nan


@mpicaffe.register_layer("Censor")
class Censor(Identity):
    """Keeps NaN from reaching the loss."""

    def forward(self, bottom, top):
        top[0].data[...] = np.nan_to_num(bottom[0].data)


@mpicaffe.register_solver("Drifting")
class Drifting(mpicaffe.Solver):
    def compute_update(self, gradient, history, rate):
        return rate * gradient + 1e-6 * (self.iter == 3 and script_job().communicator.rank == 1)


@mpicaffe.register_layer("AwaitUpdate")
class AwaitUpdate(Identity):
    """Holds backward up until the solver has been handed a later layer's summed gradient."""

    def backward(self, top, propagate_down, bottom):
        deadline = time.monotonic() + float(self.param.python_param.param_str)
        while not Recording.updates and time.monotonic() < deadline:
            time.sleep(0.01)
        with open(f"during_backward_{self.batch_cursor.slot}", "w") as file:
            file.write(repr(Recording.updates[:1]))
        super().backward(top, propagate_down, bottom)


@mpicaffe.register_layer("AwaitWeights")
class AwaitWeights(Identity):
    """Holds backward up until the last layer's weights, which start as ones, have changed."""

    def backward(self, top, propagate_down, bottom):
        solver = next(item for item in gc.get_objects() if isinstance(item, Solver))
        weights = solver.net.nodes[-1].layer.blobs[0].data
        deadline = time.monotonic() + 60
        while (weights == 1).any() and time.monotonic() < deadline:
            time.sleep(0.01)
        np.save(f"during_backward_{self.batch_cursor.slot}", weights)
        super().backward(top, propagate_down, bottom)


@mpicaffe.register_solver("Recording")
class Recording(mpicaffe.Solver):
    updates = []  # noqa: RUF012

    def compute_update(self, gradient, history, rate):
        self.updates.append(gradient.tolist())
        return rate * gradient


@mpicaffe.register_solver("Broken")
class Broken(mpicaffe.Solver):
    def compute_update(self, gradient, history, rate):
        if self.iter == 3 and script_job().communicator.rank == 1:
            raise ZeroDivisionError("a bug in a solver")
        return rate * gradient


@mpicaffe.register_layer("RankBias")
class RankBias(Identity):
    """Its parameter starts at 10 + rank, and has the gradient 1 + rank."""

    def setup(self, bottom, top):
        self.add_parameter(1).data[...] = 10 + self.batch_cursor.slot

    def forward(self, bottom, top):
        super().forward(bottom, top)
        np.save(f"seen_by_{self.batch_cursor.slot}", self.blobs[0].data)

    def backward(self, top, propagate_down, bottom):
        super().backward(top, propagate_down, bottom)
        self.blobs[0].diff += 1 + self.batch_cursor.slot


@mpicaffe.register_layer("Brake")
class Brake(Identity):
    """From the sixth round on, a pass takes half a second while the file "brake" exists."""

    def forward(self, bottom, top):
        super().forward(bottom, top)
        time.sleep(0.5 * (self.batch_cursor.rounds >= 5 and os.path.exists("brake")))
