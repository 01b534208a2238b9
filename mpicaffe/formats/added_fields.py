"""The fields that forks and plugins add to Caffe's schema."""

import copy
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpicaffe.errors import UserError, suggestion
from mpicaffe.formats import descriptors, proto_text

# By the full name of a field or enum value that only forks have: the folders of those forks.
OWNERS: dict[str, set[str]] = {}
PATHS: set[str] = set()  # fields whose value is a path, which is looked for beside the prototxt

_FORKS = Path(__file__).parents[1] / "forks"
_source = descriptors.read_descriptor("schema.desc")

for _file in sorted(_FORKS.glob("*/fields.proto")):
    _declared = proto_text.merge(_source, _file.read_text("utf-8"), str(_file))
    PATHS |= _declared.paths
    for _name in _declared.names:
        if _name in _declared.new or _name in OWNERS:
            OWNERS.setdefault(_name, set()).add(_file.parent.name)


def definitions() -> dict[str, Any]:
    return _public(descriptors.definitions(_source))


def advice(name: str, known: Iterable[str]) -> str:
    """For an unknown layer type or field: the forks that have it, or else what it may stand for."""
    forks = [fork for fork, names in _origins().items() if name in names.split()]
    if not forks:
        return suggestion(name, known)
    return f" (from the fork {' or '.join(forks)}, and not supported)"


@functools.cache
def _origins() -> dict[str, str]:
    import tomllib  # only a refusal pays for it

    return tomllib.loads((_FORKS / "origins.toml").read_text("utf-8"))


def register_fields(text: str) -> None:
    """Public: add the messages, fields and enum values of a .proto text. See docs/extending.md."""
    source = copy.deepcopy(_source)  # a refusal leaves the schema as it was
    declared = proto_text.merge(source, text, "register_fields")
    if source != _source:
        try:
            new = _public(descriptors.definitions(source))
        except (TypeError, KeyError, ValueError) as error:
            raise UserError(f"register_fields: {error}") from None
        _source.CopyFrom(source)
        _rebind(new)
    PATHS.update(declared.paths)


def _public(names: dict[str, Any]) -> dict[str, Any]:
    for name in names["DESCRIPTOR"].message_types_by_name:
        names[name].__module__ = "mpicaffe.proto.caffe_pb2"  # where pickle looks for the class
    return names


def _rebind(new: dict[str, Any]) -> None:
    """Protobuf cannot change a class, so our modules exchange those that they have imported."""
    old = dict(vars(sys.modules["mpicaffe.formats.schema"]))
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("mpicaffe."):
            names = vars(module)
            is_schema = names.get("DESCRIPTOR") is old["DESCRIPTOR"]
            for name, value in new.items():
                if is_schema or (name in old and names.get(name) is old[name]):
                    names[name] = value
