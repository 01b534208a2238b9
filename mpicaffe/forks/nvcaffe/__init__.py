"""NVCaffe: NVIDIA/caffe. The core reads the fields that mark its files; this is for the rest."""

from mpicaffe.core.forks import Fork, declare

_SOLVER_FIELDS = (
    *("momentum_policy", "max_momentum", "momentum_power", "larc_turbo"),
    *("weight_decay_policy", "max_weight_decay", "weight_decay_power"),
)

declare(
    Fork(
        __name__,
        "NVCaffe",
        adapt="defaults:adapt",
        offers={
            "batch division": {"nvcaffe": "defaults:divide_batches"},
            "rule variant": dict.fromkeys(_SOLVER_FIELDS, "solver:create_rule"),
        },
    )
)
