"""A rate for each parameter, in place of its lr_mult: NVCaffe's LARC, and Intel Caffe's LARS."""

from typing import Any

import numpy as np

from mpicaffe.engines.base import Engine
from mpicaffe.errors import require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log

_SETTINGS = {"larc": ("larc_policy", "larc_eta"), "local_lr_auto": ("local_gw_ratio",)}


def check_local_rates(param: SolverParameter) -> None:
    require(not (param.larc and param.local_lr_auto), "give larc or local_lr_auto, not both")
    require(param.larc_policy in ("scale", "clip"), 'larc_policy must be "scale" or "clip"')
    for switch, settings in _SETTINGS.items():
        is_on = getattr(param, switch)
        require(not is_on or param.type == "SGD", f"{switch} works with the SGD solver only")
        for field in settings:
            if param.HasField(field) and not is_on:
                log.warning("%s is ignored without %s: true", field, switch)


def local_rate(
    param: SolverParameter,
    engine: Engine,
    weights: np.ndarray,
    gradient: np.ndarray,
    scale: float,
    rate: float,
    shift: Any = 0,
) -> Any:
    """`gradient` times `scale` is the mean gradient, before weight decay, and `rate` is the
    policy's. On a device the result stays there.
    """
    xp, weight_norm, norm = engine.xp, engine.norm(weights), engine.norm(gradient) * scale
    if param.larc:
        trust, divisor = (1 - param.momentum) * param.larc_eta, norm
    else:  # Intel Caffe leaves decay_mult out of this
        trust, divisor = param.local_gw_ratio, norm + param.weight_decay * weight_norm
    is_defined = (weight_norm > 0) & (norm > 0)
    local = xp.where(is_defined, trust * weight_norm / (divisor + (divisor == 0)), 1) + shift
    return xp.minimum(local, rate) if param.larc and param.larc_policy == "clip" else local * rate
