"""What weights and solver state files hold, whichever format they are in."""

import json
from dataclasses import asdict, dataclass, field

import numpy as np

from mpicaffe.errors import UserError, require

FORMAT_VERSION = 1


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


@dataclass
class NetPosition:
    """How far one net has got in its data and its random numbers."""

    rounds: int
    records: dict[str, int]  # records consumed over all ranks, by the data layer's first top


@dataclass
class Resume:
    """What an exact resume needs beyond Caffe's own solver state."""

    solver_type: str
    seed: int
    nets: list[NetPosition]  # the training net, then the test nets

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Resume":
        try:
            fields = json.loads(text)
            nets = [NetPosition(net["rounds"], net["records"]) for net in fields["nets"]]
            return cls(fields["solver_type"], fields["seed"], nets)
        except (ValueError, KeyError, TypeError):
            raise UserError("is damaged: its data position cannot be read") from None


@dataclass
class SolverState:
    iteration: int
    current_step: int
    weights_path: str
    history: list[np.ndarray]
    resume: Resume | None  # None in Caffe's files


def check_version(version: int) -> None:
    require(
        version <= FORMAT_VERSION,
        f"has snapshot format {version}, and this release reads up to {FORMAT_VERSION}: "
        "upgrade mpicaffe",
    )
