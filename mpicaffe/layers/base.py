"""The life cycle of a layer."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np
from google.protobuf.message import Message

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import Context
from mpicaffe.core.progress import Progress
from mpicaffe.core.registry import Registry
from mpicaffe.engines.base import Operation
from mpicaffe.errors import UserError, format_shape
from mpicaffe.formats import schema
from mpicaffe.layers.needs import LayerState, Needs
from mpicaffe.log import log

LAYERS: Registry[type["Layer"]] = Registry("layer type")
register_layer = LAYERS.register

Blobs = Sequence[Blob]
MANY = math.inf


class Layer:
    """Public: `setup`, `reshape`, `forward`, `backward`, `add_parameter`, `param`, `phase`,
    `blobs` and `param_propagate_down`. See docs/extending.md.
    """

    bottoms: ClassVar[tuple[int, float]] = (0, MANY)  # fewest and most
    tops: ClassVar[tuple[int, float]] = (0, MANY)
    reads: ClassVar[tuple[str, ...] | None] = None  # its *_param fields; None: any
    works_in_place: ClassVar[bool] = True
    is_loss: ClassVar[bool] = False  # its first top may go unnamed, and has loss weight 1
    always_reshapes: ClassVar[bool] = False  # before every forward, even for unchanged bottoms
    statistic_count = 0  # its first so many parameters are written by forward, not learned
    valid_labels: Any = None  # in the last batch, if it needs LABEL_COUNTS

    op: Operation[Any] | None = None

    def __init__(
        self, param: schema.LayerParameter, context: Context, progress: Progress, index: int
    ) -> None:
        self.param = param
        self.phase = param.phase
        self.blobs: list[Blob] = []
        self.param_propagate_down: list[bool] = []
        self.context = context
        self.engine = context.engine
        self.xp = context.engine.xp
        self.trace = context.trace
        self.progress = progress
        self.index = index
        self.fillers: dict[int, schema.FillerParameter] = {}
        # Set by the net once it has seen all layers.
        self.needs_backward = False
        self.top_is_overwritten = [False] * len(param.top)  # by a later in-place layer
        self.bottom_makers: list[tuple[str, str]] = []  # the blob's name in the file, and its layer
        self._retained: dict[int, np.ndarray] = {}

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Check the options and add the parameters. Called once."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Shape the tops. Called after `setup`, and whenever a bottom changes shape."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        raise NotImplementedError

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Set the diff of each bottom that asks for it, and add to the parameters' diffs."""
        raise UserError("a gradient is needed, but this layer type has no backward pass")

    def add_parameter(self, *shape: int, filler: schema.FillerParameter | None = None) -> Blob:
        """A new learned blob. Without a filler it keeps what `setup` writes to it, or zeros."""
        blob = Blob(self.engine)
        blob.reshape(*shape)
        if filler is not None:
            self.fillers[len(self.blobs)] = filler
        self.blobs.append(blob)
        return blob

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        """The blobs whose values must last until backward."""
        return [*bottom, *top]

    def carried_state(self) -> list[np.ndarray]:
        """Views of what one batch hands to the next, which a snapshot saves for each rank."""
        return []

    def needs_of_ranks(self) -> Needs:
        """Asked once, after `setup`."""
        return Needs.NOTHING

    def create_state(self) -> LayerState | None:
        """Asked once, after `setup`: a handle on what it keeps between batches, if anything."""
        return None

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return True

    @property
    def is_built_in(self) -> bool:
        """Otherwise it runs a user's code, which may read and write any of its blobs."""
        return type(self).__module__.startswith("mpicaffe.") and self.param.type != "Python"

    @property
    def implementation(self) -> str:
        return self.op.name if self.op else "array code"

    @property
    def forward_flops(self) -> int:
        """Of the plain algorithm, for layers that are matrix products; otherwise 0."""
        return 0

    def parameter(self, index: int) -> np.ndarray:
        blob = self.blobs[index]
        return blob.values.read().reshape(blob.shape)

    def parameter_gradient(self, index: int) -> AbstractContextManager[np.ndarray]:
        """Yields an array to fill, which is then added to the parameter's gradient."""
        blob = self.blobs[index]
        return blob.grads.adding(blob.shape)

    def retain(self, array: np.ndarray, *, copy: bool, slot: int = 0) -> np.ndarray:
        """`array` for use in backward; `copy` says that something overwrites it before then."""
        if not (copy and self.needs_backward):
            return array
        kept = self._retained.get(slot)
        if kept is None or (kept.shape, kept.strides) != (array.shape, array.strides):
            kept = self._retained[slot] = self.xp.empty_like(array)
        kept[...] = array
        return kept

    def random_key(self, *parts: int | str) -> int:
        return self.progress.key(self.index, self.param.name, *parts)

    def report_ignored(self, options: Message, fields: Sequence[str], reason: str) -> None:
        for field, _ in options.ListFields():
            if field.name in fields:
                log.warning('Layer "%s": %s is ignored: %s', self.param.name, field.name, reason)

    def describe_bottoms(self, bottom: Blobs) -> str:
        pairs = zip(self.bottom_makers, bottom, strict=True)
        shapes = ", ".join(f'"{name}" is {format_shape(blob.shape)}' for (name, _), blob in pairs)
        makers = ", ".join(f'"{layer}"' for _, layer in self.bottom_makers)
        return f"{shapes} (from layer{'s' * (len(bottom) > 1)} {makers})"
