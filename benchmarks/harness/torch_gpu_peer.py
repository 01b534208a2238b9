"""As gpu_step.py, for PyTorch: channels-last, with cuDNN's autotuner and the fused optimiser.

Usage: python -m harness.torch_gpu_peer NET BATCH_SIZE PRECISION SECONDS MODE [DEVICE]

MODE is eager or compiled.
"""

import json
import sys

import torch

from harness.gpu_steps import definition, seconds_per_step
from harness.torch_layers import describe
from harness.torch_model import Model, loss_of
from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.net import Net


def main(
    name: str, batch_size: int, precision: str, seconds: float, mode: str, device: str = "cuda"
) -> None:
    net = describe(Net(definition(name, batch_size), Context(create_engine("reference"), 0)))
    is_mixed = precision.endswith("16")
    activations = getattr(torch, "float32" if precision == "tf32" else precision)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    weights = torch.float32 if is_mixed else activations
    model = Model(net["layers"]).to(device, weights, memory_format=torch.channels_last)
    images = torch.rand(net["shape"]).to(device, activations, memory_format=torch.channels_last)
    labels = torch.arange(batch_size, device=device) % 10
    optimizer = torch.optim.SGD(model.parameters(), fused=True, **net["sgd"])
    scaler = torch.amp.GradScaler(device, enabled=precision == "float16")
    if mode == "compiled":
        model = torch.compile(model)

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, activations if is_mixed else None, enabled=is_mixed):
                loss = loss_of(model(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        next(model.parameters()).sum().item()

    if device == "cuda":
        run(1)
        torch.cuda.empty_cache()  # of the autotuner's trials
    step = seconds_per_step(run, seconds)
    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    print(json.dumps({"seconds": step, "bytes": total - free}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], float(sys.argv[4]), *sys.argv[5:])
