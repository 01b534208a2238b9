"""A run's settings as text, which its snapshots keep so that a resume can say what has changed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from google.protobuf import text_format

from mpicaffe.errors import require
from mpicaffe.formats.schema import LayerParameter, SolverParameter
from mpicaffe.log import log
from mpicaffe.net import Net, dialects
from mpicaffe.solvers.agreement import from_first_difference
from mpicaffe.solvers.batches import batched
from mpicaffe.solvers.epochs import derived_fields

_FIELD = "the solver's "
_DIALECTS = "the dialects"
# Nets are compared as built, and a resume reads no `weights`.
_NOT_COMPARED = ("net_param", "train_net_param", "test_net_param", "weights")


def of_solver(param: SolverParameter) -> dict[str, str]:
    settings, left_out = {}, {*_NOT_COMPARED, *derived_fields(param)}
    for field, value in param.ListFields():
        if field.name not in left_out:
            alone = SolverParameter(**{field.name: value})
            text = text_format.MessageToString(alone, as_one_line=True)
            settings[_FIELD + field.name] = text.replace(f"{field.name}: ", "")
    return settings


def of_nets(nets: Sequence[Net], solver: SolverParameter) -> dict[str, str]:
    layers = (node.layer.param for node in nets[0].nodes)
    settings = {_DIALECTS: ", ".join(dialects.in_effect(nets[0].param, layers))}
    for number, net in enumerate(nets):
        title = f"test net #{number - 1}" if number else "the training net"
        seen: Counter[str] = Counter()
        for node in net.nodes:
            seen[node.name] += 1
            namesake = f" #{seen[node.name]}" * (seen[node.name] > 1)
            param = LayerParameter()
            param.CopyFrom(node.layer.param)
            param.ClearField("blobs")
            for options in batched([param]) if solver.global_batch and not number else ():
                options.ClearField("batch_size")  # it follows from the rank count
            text = text_format.MessageToString(param, as_one_line=True)
            settings[f'layer "{node.name}"{namesake} of {title}'] = text
        for name, layer in net.data_layers.items():
            settings[f'the number of records of "{name}" in {title}'] = str(len(layer.source))
    return settings


def log_solver_changes(saved: Mapping[str, str], param: SolverParameter) -> None:
    """For a job that builds no nets."""
    fields = {name: text for name, text in saved.items() if name.startswith(_FIELD)}
    if fields:
        log_changes(fields, of_solver(param))


def require_same_dialects(saved: Mapping[str, str], present: Mapping[str, str]) -> None:
    """A forgotten flag would change what the layers compute, in the middle of a run."""
    old, new = saved.get(_DIALECTS), present[_DIALECTS]
    require(
        old in (None, new),
        f"was trained in the dialect {old}, but this job has {new}; give the same --dialect, "
        "or start from its weights alone with --weights",
    )


def log_changes(saved: Mapping[str, str], present: Mapping[str, str]) -> None:
    for name in {**saved, **present}:
        if name != _DIALECTS and saved.get(name) != present.get(name):
            old, new = from_first_difference(saved.get(name), present.get(name))
            log.warning("Since the snapshot, %s has changed from %s to %s", name, old, new)
