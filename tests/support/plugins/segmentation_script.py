"""A segmentation job as its users write them. Arguments: the solver, and the weights to start from.

While the file "brake" exists, it is slow from the sixth iteration on.
"""

import os
import random
import sys
import time

import caffe
import numpy as np


class Images(caffe.Layer):
    """Draws one image at a time from a seeded generator. Each has its own size."""

    def setup(self, bottom, top):
        random.seed(7)
        self.index = random.randrange(50)

    def reshape(self, bottom, top):
        pixels = np.random.default_rng(self.index)
        size = pixels.integers(5, 12, 2)
        self.image, self.labels = pixels.random((3, *size)), pixels.choice([0, 1, 2, 255], size)
        top[0].reshape(1, 3, *size)
        top[1].reshape(1, 1, *size)

    def forward(self, bottom, top):
        top[0].data[...], top[1].data[...] = self.image, self.labels
        self.index = random.randrange(50)


solver = caffe.SGDSolver(sys.argv[1])
if not os.path.exists(sys.argv[2]):
    sys.exit(solver.net.save(sys.argv[2]))
solver.net.copy_from(sys.argv[2])
solver.net.params["score"][0].data[...] *= 0.5
solver.add_callback(lambda: time.sleep(solver.iter >= 5 and os.path.exists("brake")), lambda: None)
for _ in range(5):
    solver.step(20)
if caffe.root_solver():
    solver.net.save("final")
