"""Forward and backward of single layers on one thread: mpicaffe beside PyTorch.

The two take turns. Each ratio is the median over the rounds of PyTorch's processor time over
mpicaffe's, with PyTorch in its faster memory format.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

IMAGES, SEQUENCES = (32, 64, 28, 28), (32, 64, 256)
DECONVOLUTION = "convolution_param { num_output: 64 kernel_size: 4 stride: 2 pad: 1 }"

# Each type's options and bottom shape, then the matching torch.nn class and its arguments.
LAYERS = {
    "Sigmoid": ("", IMAGES, "Sigmoid", ()),
    "TanH": ("", IMAGES, "Tanh", ()),
    "Swish": ("", IMAGES, "SiLU", ()),
    "ELU": ("", IMAGES, "ELU", ()),
    "BNLL": ("", IMAGES, "Softplus", ()),
    "PReLU": ("", IMAGES, "PReLU", (64,)),
    "MVN": ("", IMAGES, "InstanceNorm2d", (64,)),
    "Interp": ("interp_param { height: 55 width: 55 }", IMAGES, "UpsamplingBilinear2d", (55,)),
    "Deconvolution": (DECONVOLUTION, IMAGES, "ConvTranspose2d", (64, 64, 4, 2, 1)),
    "LSTM": (
        'bottom: "cont" recurrent_param { num_output: 256 weight_filler { type: "xavier" } }',
        SEQUENCES,
        "LSTM",
        (256, 256),
    ),
}


def seconds(step: Callable[[], object]) -> float:
    times = []
    for _ in range(12):
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    return statistics.median(times[3:])


def time_mpicaffe(kind: str) -> float:
    import numpy as np
    from google.protobuf import text_format

    from mpicaffe.core.context import Context
    from mpicaffe.engines import create_engine
    from mpicaffe.formats import schema
    from mpicaffe.net import Net

    options, shape = LAYERS[kind][:2]
    # The copier leaves images in the layout that they have inside a net.
    copier = '"Pooling" pooling_param { kernel_size: 1 }' if len(shape) == 4 else '"Power"'
    text = f"""force_backward: true
        layer {{ type: "Input" top: "data" top: "cont" input_param {{
            shape {{ dim: {list(shape)} }} shape {{ dim: {list(shape[:2])} }} }} }}
        layer {{ bottom: "data" top: "x" type: {copier} }}
        layer {{ bottom: "x" top: "y" type: "{kind}" {options} }}"""
    context = Context(create_engine("tuned", "float32", 1), seed=1)
    net = Net(text_format.Parse(text, schema.NetParameter()), context)
    random, step, y = np.random.default_rng(0), net.steps[-1], net.blobs["y"]
    net.blobs["data"].data[...] = random.normal(size=shape)
    net.blobs["cont"].data[1:] = 1
    net.forward()
    y.grads.write(y.layout)[...] = random.normal(size=y.shape)
    return seconds(lambda: (step.forward(), step.backward()))


def time_torch(kind: str) -> float:
    import torch

    torch.set_num_threads(1)
    _, shape, name, arguments = LAYERS[kind]

    def time_in(layout: object) -> float:
        module = getattr(torch.nn, name)(*arguments)
        x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()

        def forward() -> object:
            return module(x)[0] if name == "LSTM" else module(x)

        dy = torch.randn_like(forward())
        return seconds(lambda: torch.autograd.grad(forward(), [x, *module.parameters()], dy))

    return min(map(time_in, [torch.contiguous_format, torch.channels_last][: len(shape) - 2]))


def measure(python: str, program: str, kind: str) -> float:
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [python, "-Wignore", __file__, f"--only={program}", kind]
    return float(subprocess.check_output(command, env=os.environ | limits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", default=list(LAYERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--only", choices=["mpicaffe", "torch"], help="print one time, in seconds")
    options = parser.parse_args()
    if options.only:
        print((time_torch if options.only == "torch" else time_mpicaffe)(options.layers[0]))
        return
    print("| layer | mpicaffe ms | PyTorch ms | ratio |\n|---|---|---|---|", flush=True)
    for kind in options.layers:
        rounds = []
        for _ in range(options.rounds):
            ours = measure(sys.executable, "mpicaffe", kind)
            theirs = measure(options.torch_python, "torch", kind)
            rounds.append((1e3 * ours, 1e3 * theirs, theirs / ours))
        medians = (f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True))
        print(f"| {kind} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
