"""Time PyTorch's training step on a net that compare.py has described in JSON.

Usage: python torch_peer.py NET.json LAYOUT MODE STEPS

Prints the seconds that one step takes. Under torchrun it uses DistributedDataParallel.
"""

import json
import os
import sys
import time
from typing import Any

import torch
from torch import nn
from torch.nn import functional


class Add(nn.Module):
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return sum(inputs[1:], inputs[0])


class Concat(nn.Module):
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat(inputs, dim=1)


class Excite(nn.Module):
    def forward(self, images: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        return images * gates[..., None, None]


def build(kind: str, options: dict[str, Any]) -> nn.Module:
    if kind == "Linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(**options))
    own = {"Add": Add, "Concat": Concat, "Excite": Excite}
    return own.get(kind, getattr(nn, kind, None))(**options)


class Model(nn.Module):
    def __init__(self, layers: list[dict[str, Any]]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(build(layer["kind"], layer["options"]) for layer in layers)
        last_use = {name: index for index, layer in enumerate(layers) for name in layer["bottom"]}
        self.wiring = [
            (layer["bottom"], layer["top"], [name for name, at in last_use.items() if at == index])
            for index, layer in enumerate(layers)
        ]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        blobs = {"data": images}
        for part, (bottom, top, finished) in zip(self.parts, self.wiring, strict=True):
            result = part(*[blobs[name] for name in bottom])
            for name in finished:  # as a hand-written forward would free them
                del blobs[name]
            blobs[top] = result
        return result.flatten(1)


def main(description: str, layout: str, mode: str, steps: int) -> None:
    with open(description) as file:
        net = json.load(file)
    memory_format = getattr(torch, layout)
    model = Model(net["layers"]).to(memory_format=memory_format)
    images = torch.rand(net["shape"]).contiguous(memory_format=memory_format)
    labels = torch.randint(10, net["shape"][:1])
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), fused=True, **net["sgd"])
    if mode == "compiled":
        model = torch.compile(model)

    def run(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        return (time.perf_counter() - began) / count

    run(steps)
    seconds = run(steps)
    if os.environ.get("RANK", "0") == "0":
        print(f"seconds per step: {seconds}")
    if torch.distributed.is_initialized():  # gloo's threads can abort an exit that skips this
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
