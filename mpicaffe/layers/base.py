"""The life cycle of a layer."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from google.protobuf.message import Message

from mpicaffe.core.blob import Blob
from mpicaffe.core.context import Context
from mpicaffe.core.cursor import BatchCursor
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


class Saves(NamedTuple):
    """How many of a layer's first bottoms, and first tops, its backward needs the values of."""

    bottoms: float = 0
    tops: float = 0
    # Backward gets them from the blobs and keeps no array from forward, so they may be recomputed.
    rereads: bool = False

    def select(self, bottom: Blobs, top: Blobs) -> tuple[Blobs, Blobs]:
        return bottom[: int(min(self.bottoms, len(bottom)))], top[: int(min(self.tops, len(top)))]


class Layer:
    """Public: `setup`, `reshape`, `forward`, `backward`, `add_parameter`, `param`, `phase`,
    `blobs` and `param_propagate_down`. See docs/extending.md.
    """

    bottoms: ClassVar[tuple[int, float]] = (0, MANY)  # fewest and most
    tops: ClassVar[tuple[int, float]] = (0, MANY)
    reads: ClassVar[tuple[str, ...] | None] = None  # its *_param fields; None: any
    works_in_place: ClassVar[bool] = False  # its code is right if a top is its bottom
    keeps_bottoms_apart: ClassVar[bool] = False  # each top is made from its own bottom alone
    is_loss: ClassVar[bool] = False  # its first top may go unnamed, and has loss weight 1
    always_reshapes: ClassVar[bool] = False  # before every forward, even for unchanged bottoms
    # So many of its parameters, from that one on, are written by forward and not learned.
    statistic_count = first_statistic = 0
    valid_labels: Any = None  # in the last batch, if it needs LABEL_COUNTS

    op: Operation[Any] | None = None

    def __init_subclass__(cls) -> None:
        """A promise is about the code in the file that makes it. Other files do not inherit it."""
        for promise in ("saves", "is_capturable"):
            maker = next(base for base in cls.__mro__ if promise in vars(base))
            if maker.__module__ != cls.__module__:
                setattr(cls, promise, vars(Layer)[promise])

    def __init__(
        self, param: schema.LayerParameter, context: Context, cursor: BatchCursor, index: int
    ) -> None:
        self.param = param
        self.phase = param.phase
        self.blobs: list[Blob] = []
        self.param_propagate_down: list[bool] = []
        self.context = context
        self.engine = context.engine
        self.xp = context.engine.xp
        self.trace = context.trace
        self.batch_cursor = cursor
        self.index = index
        self.fillers: dict[int, schema.FillerParameter] = {}
        # Set by the net once it has seen all layers.
        self.needs_backward = False
        self.top_is_overwritten = [True] * len(param.top)  # by a later in-place layer
        self.bottom_makers: list[tuple[str, str]] = []  # the blob's name in the file, and its layer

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

    @property
    def saves(self) -> Saves:
        """The net keeps these values for backward, even if an in-place layer overwrites the blob.
        Naming fewer lets it reuse their memory.
        """
        return Saves(MANY, MANY)

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph may stand in for its passes: at given shapes they ask the same of
        the device in each iteration, and keep nothing on the host between two.
        """
        return False

    def before_replay(self, top: Blobs) -> None:
        """Send the device what changes from pass to pass, which a graph cannot hold."""

    def is_statistic(self, index: int) -> bool:
        return 0 <= index - self.first_statistic < self.statistic_count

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
        if self.statistic_count and self.is_statistic(index):
            # It is about to change, and may be borrowed from a net in which it stands still.
            blob.values.forget_derived()
            return blob.values.read().reshape(blob.shape)
        return blob.values.read_weights().reshape(blob.shape)

    def parameter_gradient(self, index: int) -> AbstractContextManager[np.ndarray]:
        """Yields an array to fill, which is then added to the parameter's gradient."""
        blob = self.blobs[index]
        return blob.grads.adding(blob.shape)

    def random_key(self, *parts: int | str) -> int:
        return self.batch_cursor.key(self.index, self.param.name, *parts)

    def report_ignored(self, options: Message, fields: Sequence[str], reason: str) -> None:
        for field, _ in options.ListFields():
            if field.name in fields:
                log.warning('Layer "%s": %s is ignored: %s', self.param.name, field.name, reason)

    def describe_bottoms(self, bottom: Blobs) -> str:
        pairs = zip(self.bottom_makers, bottom, strict=True)
        shapes = ", ".join(f'"{name}" is {format_shape(blob.shape)}' for (name, _), blob in pairs)
        makers = ", ".join(f'"{layer}"' for _, layer in self.bottom_makers)
        return f"{shapes} (from layer{'s' * (len(bottom) > 1)} {makers})"
