"""What weights and solver state files hold, whichever format they are in."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from mpicaffe.errors import UserError, require

FORMAT_VERSION = 2  # the latest that can be read
FIRST_FORMAT = 1  # written wherever it is enough, so that every release reads the file
UPGRADE_ADVICE = "upgrade mpicaffe"
_ALWAYS = ("rounds", "records")  # the fields of a NetPosition that every file has


@dataclass
class LayerWeights:
    name: str
    # By parameter index. HDF5 files omit the parameters that another layer owns.
    blobs: dict[int, np.ndarray]
    diffs: dict[int, np.ndarray] = field(default_factory=dict)
    borrowed: frozenset[int] = frozenset()
    definition: bytes = b""  # the serialized LayerParameter, which binary files carry


@dataclass
class Weights:
    net_name: str
    layers: list[LayerWeights]
    in_order: bool = True  # whether the layers are in the net's order
    is_edited: bool = False  # since the snapshot, on purpose


@dataclass
class NetPosition:
    """How far one net has got in its data and its random numbers."""

    rounds: int
    records: dict[str, int]  # records consumed over all ranks, by the data layer's first top
    carried: list[list[str]] = field(default_factory=list)  # each rank's recurrent state
    states: dict[str, list[Any]] = field(default_factory=dict)  # see net/sharding/saving.py
    turn: int = 0  # batches that a script's own forward() has read in the unfinished iteration


@dataclass(frozen=True)
class Standing:
    """How far the search for the best test output has got."""

    search: str  # a random name, which every resume inherits
    goal: str  # in words; values of different goals cannot be compared
    value: float | None = None  # that of the last gain
    last_test: int = 0  # an iteration
    tests_without_gain: int = 0


@dataclass
class Resume:
    """What an exact resume needs beyond Caffe's own solver state."""

    solver_type: str
    seed: int
    nets: list[NetPosition]  # the training net, then the test nets
    ranks: int = 0
    global_batches: dict[str, int] = field(default_factory=dict)  # by the data layer's first top
    earlier: list[int] | None = None  # the iterations of the same job's older snapshots
    # The first release wrote none of the rest.
    run: str = ""
    serial: int = 0  # orders the snapshots under a prefix by when they were written
    others: list[int] = field(default_factory=list)  # iterations of other runs' snapshots
    weights_checksum: int | None = None
    iter_size: int = 0
    clip_iter_size: int = 0  # see Clipper
    loss_scale: list[float] | None = None
    algorithms: dict[str, str] = field(default_factory=dict)  # those that `autotune` has chosen
    is_averaged: bool = False  # the weights file has the average, and the last history the weights
    standing: Standing | None = None
    settings: dict[str, str] = field(default_factory=dict)  # for logging what changes

    def to_json(self) -> str:
        fields = asdict(replace(self, nets=[]))  # without the nets, whose large states it copies
        fields["nets"] = [
            {name: value for name, value in vars(net).items() if value or name in _ALWAYS}
            for net in self.nets
        ]
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str) -> "Resume":
        try:
            fields = json.loads(text)
            fields["nets"] = [NetPosition(**_known(NetPosition, net)) for net in fields["nets"]]
            if fields.get("standing"):
                fields["standing"] = Standing(**_known(Standing, fields["standing"]))
            return cls(**_known(cls, fields))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError("is damaged: its data position cannot be read") from None


@dataclass
class SolverState:
    iteration: int
    current_step: int
    weights_path: str
    history: list[np.ndarray]
    resume: Resume | None  # None in Caffe's files


@dataclass
class Snapshot:
    path: str  # of the state
    state: SolverState
    weights: Weights | None  # None if the state names no file


def _known(record: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """A format may gain optional fields, which earlier releases skip."""
    return {name: value for name, value in fields.items() if name in record.__dataclass_fields__}


def check_version(version: int) -> None:
    require(
        version <= FORMAT_VERSION,
        f"has snapshot format {version}, and this release reads up to {FORMAT_VERSION}: "
        + UPGRADE_ADVICE,
    )
