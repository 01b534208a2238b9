"""The code that a step runs."""

import operator
from collections.abc import Callable, Sequence

from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.net.node import Node

Pattern = Sequence[Callable[[Node], bool]]  # tests of layers
Patterns = Sequence[Pattern]  # chains of layers, each as one test for each layer


class Routine:
    """Runs one layer. Its passes use the blobs that they are given, which may be private copies."""

    can_recompute = False  # whether making its top again costs less than keeping it for backward
    temporaries: Blobs = ()  # blobs that it uses within a pass, besides those that it is given
    # Tests for the layers that it takes in with the same bits as if they began another step.
    exact_joints: Pattern = ()

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.head = nodes, nodes[0]
        self.reads: Blobs = self.head.bottom
        self.writes: Blobs = nodes[-1].top

    @property
    def saves(self) -> Saves:
        return self.head.layer.saves

    @property
    def implementation(self) -> str:
        return self.head.layer.implementation

    @property
    def needs_reshape(self) -> bool:
        return self.head.needs_reshape

    def reshape(self) -> None:
        self.head.reshape()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.head.layer.forward(bottom, top)

    def recompute(self, bottom: Blobs, top: Blobs) -> None:
        """The last forward's result again, to the bit, from what it saved."""
        raise NotImplementedError

    def backward(self, top: Blobs, bottom: Blobs) -> None:
        self.head.layer.backward(top, self.head.propagate_down, bottom)


class Fusion(Routine):
    """Runs a chain of layers with operations of its own, and changes nothing in the layers.

    It reads the first layer's bottoms, then those that join the chain later, and writes the last
    layer's tops. The blobs in between get a shape, and no memory.
    """

    patterns: Patterns  # those that it can run. The first that fits is taken.

    @classmethod
    def match(cls, chain: Sequence[Node]) -> int:
        """How many of the chain's first layers it can run."""
        for tests in cls.patterns:
            if len(tests) <= len(chain) and all(map(operator.call, tests, chain)):
                return len(tests)
        return 0

    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__(nodes)
        made = {blob for node in nodes for blob in node.top}
        joining = [blob for node in nodes[1:] for blob in node.bottom if blob not in made]
        self.reads = [*self.head.bottom, *joining]
        self.prepare()
        self._prepared_for = [blob.shape for blob in self.reads]

    def prepare(self) -> None:
        """Get the operations for the shapes that the layers have just been given."""

    @property
    def saves(self) -> Saves:
        return Saves(len(self.reads), len(self.writes))

    @property
    def needs_reshape(self) -> bool:
        return self.head.needs_reshape or self._prepared_for != [blob.shape for blob in self.reads]

    def reshape(self) -> None:
        for node in self.nodes:
            node.reshape()
        self.prepare()
        self._prepared_for = [blob.shape for blob in self.reads]
