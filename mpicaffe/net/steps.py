"""The unit that a net runs: one layer, or a chain of layers fused into one."""

from collections.abc import Sequence

from mpicaffe.core.blob import Blob
from mpicaffe.core.storage import Storage
from mpicaffe.net.node import Node


class Step:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)
        self.head = nodes[0]
        self.needs_backward = any(node.layer.needs_backward for node in nodes)
        self.losses = [
            (blob, weight)
            for node in nodes
            for blob, weight in zip(node.top, node.loss_weights, strict=True)
            if weight
        ]
        # What it is the last to use: see lifetimes.py.
        self.after_forward: list[Storage] = []
        self.after_backward: list[Storage] = []
        self.before_backward: list[Step] = []  # those whose tops it needs made again

    @property
    def can_repeat(self) -> bool:
        """Whether making its top again costs less than keeping it until backward."""
        return False

    def repeat(self) -> None:
        raise NotImplementedError

    @property
    def implementation(self) -> str:
        return self.head.layer.implementation

    def reshape(self) -> None:
        for node in self.nodes:
            node.reshape()

    def forward(self) -> None:
        self.head.layer.forward(self.head.bottom, self.head.top)

    def backward_reads(self) -> list[Blob]:
        return [b for node in self.nodes for b in node.layer.backward_reads(node.bottom, node.top)]

    def backward(self) -> None:
        self.head.layer.backward(self.head.top, self.head.propagate_down, self.head.bottom)
