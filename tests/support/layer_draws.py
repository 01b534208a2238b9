"""The net that tries out one of layer_choices.py's cases, in mpicaffe or in Caffe.

fixtures/record_layers.py imports this under Caffe's own Python 3.7.
"""

import numpy as np

from tests.support.cases import inputs, layer
from tests.support.layer_choices import DRAWERS, Dice, block

RECORDED_DRAWS = 8

# The name of a bottom says what it holds. These have no gradient.
CONSTANTS = {
    "label": lambda random, shape: random.randint(3, size=shape),
    "mark": lambda random, shape: np.resize(random.permutation([0, 1, 1]), shape),
    "target": lambda random, shape: random.choice([0, 0.3, 1, 2], size=shape),
    "fixed": lambda random, shape: random.normal(size=shape),
}


def draw(name):
    """`name` is a key of DRAWERS, a slash, and a number."""
    return DRAWERS[name.partition("/")[0]](Dice(name))


def is_constant(bottom):
    return bottom.partition("_")[0] in CONSTANTS


def net_text(case, in_place=False):
    """Each bottom with a gradient is a Parameter, so the parameters' gradients tell everything."""
    constants = {name: shape for name, shape in case.bottoms.items() if is_constant(name)}
    text = inputs(**constants) if constants else ""
    for name, shape in case.bottoms.items():
        if name not in constants:
            sizes = " ".join(f"dim: {size}" for size in shape)
            text += layer(
                "Parameter", "", f"{name}_0", f"parameter_param {{ shape {{ {sizes} }} }}"
            )
            # Both change nothing, but the pooling leaves its top channels-last where it can.
            copier = (
                ("Pooling", block("pooling", kernel_size=1)) if len(shape) == 4 else ("Power", "")
            )
            text += layer(copier[0], f"{name}_0", name, copier[1])
    weighed = [next(iter(case.bottoms))] if in_place else case.weighed.split()
    tops = " ".join([*weighed, case.others])
    text += layer(case.kind, " ".join(case.bottoms), tops, case.options, name="tested")
    weights = "loss_weight: 1 param { lr_mult: 0 } scale_param { axis: 0 num_axes: -1 }"
    for index, top in enumerate(weighed):
        text += layer("Scale", top, top if in_place else f"{top}_1", weights, f"weights{index}")
    return text


def fill(name, case, blobs, parameters):
    random = Dice(name).random
    for bottom in filter(is_constant, case.bottoms):
        values = CONSTANTS[bottom.partition("_")[0]](random, case.bottoms[bottom])
        blobs[bottom].data[...] = values.astype(np.float32)
    for key, blob in parameters.items():
        least = 0.2 if key.startswith("positive") else -1.5
        blob.data[...] = np.float32(random.uniform(least, 1.5, blob.data.shape))


def results(case, blobs, parameters, forward, backward):
    forward()  # so that a recurrent layer has a state to carry
    found = {"loss": np.array(forward())}
    found.update(
        {
            top: blobs[top].data.copy()
            for top in f"{case.weighed} {case.others}".split()
            if top in blobs
        }
    )
    backward()
    learned = (key for key in parameters if not key.startswith("weights"))
    found.update({f"d {key}": parameters[key].diff.copy() for key in learned})
    return found
