"""Comparing a net's plan with the plain one."""

import numpy as np

from tests.support.cases import layer, learned
from tests.support.layer_trials import spoiling
from tests.support.nets import parameters


def head(bottom):
    text = learned("Convolution", bottom, "last", 4, "kernel_size: 3")
    return (
        text + learned("InnerProduct", "last", "y", 2) + layer("EuclideanLoss", "y target", "loss")
    )


def chains(steps):
    return [" ".join(node.name for node in step.nodes) for step in steps if step.nodes[1:]]


def results(net, *names):
    """Of two passes with different batch sizes."""
    random, found = np.random.default_rng(0), []
    for batch in (4, 2):
        for name in ("x", "target"):
            net.blobs[name].reshape(batch, *net.blobs[name].shape[1:])
            net.blobs[name].data = random.normal(size=net.blobs[name].shape)
        found += [net.forward(), *(net.blobs[name].values.read().copy() for name in names)]
        net.backward()
    return found + [side for blob in parameters(net).values() for side in (blob.data, blob.diff)]


def assert_same_results(net, plain, *names):
    for found, expected in zip(results(spoiling(net), *names), results(plain, *names), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
