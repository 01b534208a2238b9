"""Trains a net that torch_layers.py has described, in PyTorch, until it is killed.

Usage: python -m harness.torch_peer NET.json LAYOUT MODE STEPS RANKS

Prints a progress line like Caffe's every STEPS steps. Several ranks use DistributedDataParallel.
"""

import itertools
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.torch_model import Model, loss_of


def batches(net: dict[str, Any], layout: torch.memory_format) -> list[tuple[torch.Tensor, ...]]:
    """One batch in memory, or views of it in each of the sizes that the images come in."""
    shape, first = net["shape"], net["layers"][0]
    if first["kind"] == "Embedding":
        return [tuple(torch.randint(first["options"]["num_embeddings"], (2, *shape)))]
    if len(net["labels"]) == 1:
        return [(torch.rand(shape).contiguous(memory_format=layout), torch.randint(10, shape[:1]))]
    count, channels = shape[:2]
    sizes = net.get("sizes", [shape[2:]])
    most = count * max(map(math.prod, sizes))
    pixels, classes = torch.rand(channels * most), torch.randint(net["scores"][1], (most,))
    result = []
    for size in sizes:
        like = torch.empty(count, channels, *size, device="meta", memory_format=layout)
        mask = (count, *(size if "sizes" in net else net["labels"][2:]))
        images = pixels.as_strided(like.shape, like.stride())
        result.append((images, classes[: math.prod(mask)].view(mask)))
    return result


def check(model: Model, net: dict[str, Any], data: torch.Tensor) -> None:
    learned = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    with torch.no_grad():
        found = list(model(data).shape), learned
    if found != (expected := (net["scores"], net["learned"])):
        sys.exit(f"PyTorch's scores and learned parameters are {found}, and Caffe's {expected}")


def join_ranks(ranks: int, meeting_place: Path) -> int:
    """Forking saves each rank its own imports. It is safe because a rank has one thread."""
    rank = next((rank for rank in range(1, ranks) if os.fork() == 0), 0)
    torch.distributed.init_process_group(
        "gloo", init_method=meeting_place.as_uri(), rank=rank, world_size=ranks
    )
    return rank


def main(description: Path, layout: str, mode: str, steps: int, ranks: int) -> None:
    net = json.loads(description.read_text())
    axes = len(net["shape"])
    memory_format = getattr(torch, layout + "_3d" * (layout == "channels_last" and axes == 5))
    model = Model(net["layers"]).to(memory_format=memory_format)
    data = batches(net, memory_format)
    check(model, net, data[0][0])
    learned = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.SGD(learned, fused=True, **net["sgd"])
    rank = 0
    if ranks > 1:
        rank = join_ranks(ranks, description.with_suffix(f".{os.getpid()}"))
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if mode == "compiled":
        model = torch.compile(model, dynamic=True if len(data) > 1 else None)

    for step in itertools.count():
        inputs, labels = data[(step * ranks + rank) % len(data)]
        optimizer.zero_grad()
        loss = loss_of(model(inputs), labels)
        loss.backward()
        optimizer.step()
        if rank == 0 and step % steps == 0:
            print(f"Iteration {step}, loss = {loss.item()}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
