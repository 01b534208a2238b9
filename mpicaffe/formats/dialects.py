"""Fields that the schema lacks: the forks' hints are dropped, and all others refused together."""

from collections.abc import Collection, Iterator
from typing import Any

from mpicaffe.errors import UserError
from mpicaffe.formats import outline, schema
from mpicaffe.formats.added_fields import advice
from mpicaffe.formats.outline import Entry
from mpicaffe.log import log

SCHEMA_HINTS = ("engine", "force_nd_im2col")
# They choose an implementation, a cache or a number format, which changes only the rounding.
# net/build/fork_options.py has the few cases in which an engine does more.
_HINTS = {
    *SCHEMA_HINTS,
    *("cache", "precache", "threads", "parser_threads", "use_gpu_transform"),
    *("richness", "mem_param"),
    *("eltwise_mem_sharing", "store_blobs_in_old_format", "split_param", "multinode"),
    *("conv_algorithm", "conv_algos_override", "default_conv_algos_override"),
    *("cudnn_convolution_algo_seeker", "cudnn_math_override", "default_cudnn_math_override"),
    *("forward_type", "backward_type", "forward_math", "backward_math", "solver_data_type"),
    *("default_forward_math", "default_backward_math", "global_grad_scale_adaptive"),
}
# Options of the forks, each with the value that switches it off.
_SWITCHED_OFF = {
    *(("torch_pooling", "false"), ("avg_include_pad", "true")),
    *(("relu", "false"), ("fuse", "false"), ("debug", "false"), ("forward_packing", "NCHW")),
}
_MISPLACED = {
    "SolverParameter": (("layer", "layers", "name"), "a net, and a solver is needed"),
    "NetParameter": (("net", "base_lr"), "a solver, and a net is needed"),
}

Descriptor = Any  # its class depends on protobuf's implementation


def reconcile(text: str, path: str, root: Descriptor, layer_types: Collection[str]) -> str:
    """The text without the hints that the schema lacks. A refusal also names the layer types
    that are not among `layer_types`, if any are given.
    """
    tree = outline.scan(text, path)
    hints: dict[str, None] = {}
    dropped, unknown = [], []
    for owner, entry in _walk(tree, root):
        field = owner.fields_by_name.get(entry.name)
        if _is_hint(entry):
            hints[entry.name] = None
            if field is None or _lacks_engine(field, entry):
                dropped.append(entry)
        elif field is None:
            unknown.append((owner, entry))
    if unknown or _unknown_old_types(tree):
        raise UserError(_refusal(path, tree, unknown, layer_types))
    if hints:
        log.warning(
            "%s: these hints are ignored where they change no result: %s", path, ", ".join(hints)
        )
    return outline.without(text, dropped)


def respell_device_list(text: str, path: str) -> str:
    """TSN's solvers list several values for `device_id`, which in Caffe's schema has one."""
    entries = [entry for entry in outline.scan(text, path).entries if entry.name == "device_id"]
    if len(entries) > 1 or (entries and entries[0].value is None):
        for entry in reversed(entries):
            text = text[: entry.start] + text[entry.start :].replace(entry.name, "device_ids", 1)
    return text


def _walk(parent: Entry, owner: Descriptor) -> Iterator[tuple[Descriptor, Entry]]:
    for entry in parent.entries:
        yield owner, entry
        field = owner.fields_by_name.get(entry.name)
        if field and field.message_type:
            yield from _walk(entry, field.message_type)


def _lacks_engine(field: Descriptor, entry: Entry) -> bool:
    """The schema names Intel Caffe's engines only for the layers whose results they change."""
    name = entry.value or ""
    return bool(field.enum_type) and "MKL" in name and name not in field.enum_type.values_by_name


def _is_hint(entry: Entry) -> bool:
    value = (entry.value or "").strip("\"'")
    return entry.name in _HINTS or (entry.name, value) in _SWITCHED_OFF


def _unknown_old_types(tree: Entry) -> dict[str, tuple[int, str]]:
    """In `layers { }`, whose types are an enum. One in quotes is the parser's to refuse."""
    known = schema.V1LayerParameter.LayerType.keys()
    types: dict[str, tuple[int, str]] = {}
    for layer in tree.entries:
        entry = layer.find("type") if layer.name == "layers" else None
        if entry and (name := entry.value or "").isidentifier() and name not in known:
            types.setdefault(f'unknown layer type "{name}"', (entry.line, advice(name, known)))
    return types


def _refusal(
    path: str, tree: Entry, unknown: list[tuple[Descriptor, Entry]], layer_types: Collection[str]
) -> str:
    fields: dict[str, tuple[int, str]] = {}
    for owner, entry in unknown:
        missing = f'{owner.name} has no field "{entry.name}"'
        signs, mistake = _MISPLACED.get(owner.name, ((), ""))
        if entry.name in signs and entry in tree.entries:
            return f"{path}:{entry.line}: {missing}; this looks like {mistake}"
        if missing not in fields:
            fields[missing] = entry.line, advice(entry.name, owner.fields_by_name)
    types = _unknown_old_types(tree)
    for layer in tree.entries:
        name = layer.text("type")
        if layer.name == "layer" and layer_types and name not in layer_types:
            place = layer.line, advice(name, layer_types)
            types.setdefault(f'unknown layer type "{name}"', place)
    problems = [(line, problem + hint) for problem, (line, hint) in (types | fields).items()]
    if len(problems) == 1:
        return "{}:{}: {}".format(path, *problems[0])
    listed = "; ".join(f"{problem} at line {line}" for line, problem in problems)
    return f"{path}: has {len(problems)} names that are misspelt or not supported: {listed}"
