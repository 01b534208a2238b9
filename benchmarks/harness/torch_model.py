"""The PyTorch model that torch_layers.py describes."""

import functools
from typing import Any

import torch
from torch import nn


class Add(nn.Module):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.add = torch.Tensor.add_ if inplace else torch.add

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return functools.reduce(self.add, inputs)


class Concat(nn.Module):
    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat(inputs, dim=1)


class Excite(nn.Module):
    def forward(self, images: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        return images * gates[..., None, None]


class Axpy(nn.Module):
    def forward(self, gates: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(y, x, gates)


class Crop(nn.Module):
    def __init__(self, offset: int) -> None:
        super().__init__()
        self.offset = offset

    def forward(self, images: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        start, (height, width) = self.offset, like.shape[2:]
        return images[:, :, start : start + height, start : start + width]


class Linear(nn.Sequential):
    def __init__(self, axis: int, **sizes: int) -> None:
        super().__init__(nn.Flatten(axis), nn.Linear(**sizes))


class RunningLSTM(nn.Module):
    """Each batch goes on from the state in which the last one ended."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(**sizes)
        self.state: tuple[torch.Tensor, ...] | None = None

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        outputs, state = self.lstm(steps, self.state)
        self.state = tuple(part.detach() for part in state)
        return outputs


_OWN = {kind.__name__: kind for kind in (Add, Concat, Excite, Axpy, Crop, Linear, RunningLSTM)}


def _build(layer: dict[str, Any]) -> nn.Module:
    module = (_OWN.get(layer["kind"]) or getattr(nn, layer["kind"]))(**layer["options"])
    return module.requires_grad_(not layer["frozen"]).train(not layer["eval"])


class Model(nn.Module):
    def __init__(self, layers: list[dict[str, Any]]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(_build, layers))
        last_use = {name: index for index, layer in enumerate(layers) for name in layer["bottom"]}
        self.wiring = [
            (layer["bottom"], layer["top"], [name for name, at in last_use.items() if at == index])
            for index, layer in enumerate(layers)
        ]

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        blobs = {"data": data}
        for part, (bottom, top, finished) in zip(self.parts, self.wiring, strict=True):
            result = part(*[blobs[name] for name in bottom])
            for name in finished:  # as a hand-written forward would free them
                del blobs[name]
            blobs[top] = result
        return result


def loss_of(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if labels.dim() == 1:
        scores = scores.flatten(1)
    elif labels.dim() == 2:  # steps by streams
        scores, labels = scores.flatten(0, 1), labels.flatten()
    return nn.functional.cross_entropy(scores, labels)
