"""Adding the declarations of a .proto text to a schema, without protoc.

A message or enum that the schema already has is reopened, which protoc would refuse. Protobuf's own
extensions would not do: a prototxt spells them in brackets, and they are no attributes.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from mpicaffe.errors import UserError, require

_STRING = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_STATEMENT = re.compile(
    rf"""\s* (?: //[^\n]* | /\*.*?\*/ | ; | (?:syntax|package)\b[^;]*;
    | (?P<label>optional|repeated) \s+ (?P<type>[\w.]+) \s+ (?P<field>\w+) \s*=\s* (?P<number>\d+)
      \s* (?:\[(?P<options>(?:{_STRING}|[^]])*)\])? \s*;
    | (?P<block>message|enum) \s+ (?P<name>\w+) \s*\{{ | (?P<end>\}})
    | (?P<constant>\w+) \s*=\s* (?P<value>-?\d+) \s*; | (?P<other>\S[^\n]*) )""",
    re.VERBOSE | re.DOTALL,
)
_OPTION = re.compile(rf"(\w+)\s*=\s*({_STRING}|[^,\s]+)")
_TYPES = {name[5:].lower(): number for name, number in FieldDescriptorProto.Type.items()}


@dataclass
class Declared:
    """Full names, such as caffe.LossParameter.normalize. An enum's value follows its enum's."""

    names: list[str] = field(default_factory=list)  # of fields and values
    new: set[str] = field(default_factory=set)  # those that the schema lacked
    paths: set[str] = field(default_factory=set)  # fields marked [path = true]


def merge(file: FileDescriptorProto, text: str, origin: str) -> Declared:
    """A field or value that `file` already has may be repeated, and keeps its number."""
    declared = Declared()
    opened: list[tuple[str, Any]] = [(file.package, file)]
    for match in _STATEMENT.finditer(text):
        scope, owner = opened[-1]
        try:
            if match["field"] and hasattr(owner, "field"):
                _add_field(owner, match, f"{scope}.{match['field']}", declared)
            elif match["constant"] and hasattr(owner, "value"):
                _add_value(owner, match, f"{scope}.{match['constant']}", declared)
            elif match["block"] and hasattr(owner, "enum_type"):
                opened.append((f"{scope}.{match['name']}", _open(owner, match)))
            elif match["end"] and owner is not file:
                opened.pop()
            elif match.lastgroup:
                raise UserError(
                    f'cannot read "{match[0].strip()[:60]}": only messages, enums, and optional '
                    'or repeated fields that end in ";" can be declared'
                )
        except (UserError, ValueError) as error:
            line = text.count("\n", 0, match.end()) + 1
            raise UserError(f"{origin}:{line}: {error}") from None
    require(len(opened) == 1, f'{origin}: {opened[-1][1].name} lacks its closing "}}"')
    return declared


def _named(items: Any, name: str) -> Any:
    return next((item for item in items if item.name == name), None)


def _open(owner: Any, match: re.Match[str]) -> Any:
    if match["block"] == "enum":
        siblings = owner.enum_type
    else:
        siblings = owner.nested_type if hasattr(owner, "nested_type") else owner.message_type
    return _named(siblings, match["name"]) or siblings.add(name=match["name"])


def _is_new(owner: Any, siblings: Any, name: str, number: int) -> bool:
    taken = {sibling.name: sibling.number for sibling in siblings}
    if name in taken:
        return False
    if number in taken.values():
        holder = next(other for other in taken if taken[other] == number)
        raise UserError(
            f"{name} has the number {number}, which in {owner.name} is that of {holder}; "
            "choose another, as it counts only in binary files"
        )
    return True


def _add_value(owner: Any, match: re.Match[str], full_name: str, declared: Declared) -> None:
    declared.names.append(full_name)
    if _is_new(owner, owner.value, match["constant"], int(match["value"])):
        owner.value.add(name=match["constant"], number=int(match["value"]))
        declared.new.add(full_name)


def _add_field(owner: Any, match: re.Match[str], full_name: str, declared: Declared) -> None:
    new: Any = FieldDescriptorProto(name=match["field"], number=int(match["number"]))
    new.label = new.LABEL_REPEATED if match["label"] == "repeated" else new.LABEL_OPTIONAL
    if match["type"] in _TYPES:
        new.type = _TYPES[match["type"]]
    else:
        new.type_name = match["type"]  # the pool looks it up, from the innermost scope outwards
    for option, value in _OPTION.findall(match["options"] or ""):
        if option == "default":
            new.default_value = value[1:-1] if value[0] in "\"'" else value
        elif option == "packed":
            new.options.packed = value == "true"
        elif (option, value) == ("path", "true"):
            declared.paths.add(full_name)
        else:
            require(option == "deprecated", f"{new.name} has the unknown option {option} = {value}")
    declared.names.append(full_name)
    if _is_new(owner, owner.field, new.name, new.number):
        owner.field.append(new)
        declared.new.add(full_name)
        return
    old = _named(owner.field, new.name)
    require(
        _kind(old) == _kind(new) and (not new.default_value or _default(old) == _default(new)),
        f"{owner.name} already has a field {new.name}, of another type or default",
    )


def _kind(field: FieldDescriptorProto) -> tuple[int, int | str]:
    return field.label, field.type_name.rpartition(".")[2] or field.type


def _default(field: FieldDescriptorProto) -> float | str:
    try:
        return float(field.default_value or 0)
    except ValueError:
        return 0 if field.default_value == "false" else field.default_value
