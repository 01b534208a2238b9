"""NVCaffe's way of asking for a precision, in the net's definition."""

from mpicaffe.formats import schema
from mpicaffe.log import log

_FIELDS = ("default_forward_type", "default_backward_type")
_NAMES = {schema.DOUBLE: "float64", schema.FLOAT: "float32", schema.FLOAT16: "float16"}
_DEFAULT_LOSS_SCALE = 1024.0


def wanted_precision(net: schema.NetParameter) -> str:
    """Both directions have one precision: the higher of the two, whose number is the lower."""
    return _NAMES[min(getattr(net, field) for field in _FIELDS)]


def initial_loss_scale(net: schema.NetParameter, precision: str) -> float | None:
    """Only float16 has so small a range that it needs one."""
    if precision.endswith("16") and net.global_grad_scale > 1:
        return net.global_grad_scale
    return _DEFAULT_LOSS_SCALE if precision == "float16" else None


def report_ignored(net: schema.NetParameter, precision: str) -> None:
    ignored = [
        field
        for field in _FIELDS
        if net.HasField(field) and _NAMES[getattr(net, field)] != precision  # type: ignore[arg-type]
    ]
    if net.global_grad_scale not in (1, initial_loss_scale(net, precision)):
        ignored.append("global_grad_scale")
    for field in ignored:
        log.warning("%s is ignored: the net computes in %s", field, precision)
