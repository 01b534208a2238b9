"""Solver and net definitions in protobuf's text format."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from mpicaffe.errors import UserError, located, require, suggestion
from mpicaffe.formats import dialects, legacy, outline, schema
from mpicaffe.formats.added_fields import PATHS
from mpicaffe.formats.files import read_text, resolve

M = TypeVar("M", bound=Message)

SIZE_LIMIT = 32 << 20  # bytes; the largest published nets have about one MiB
_PATH_FIELDS = ("source", "mean_file", "root_folder", "video_file", "mask_folder", "class_names")
# A solver's lengths in epochs, and the fields in iterations that each stands in for.
IN_EPOCHS = {
    "epochs": ("max_iter",),
    "test_epochs": ("test_interval",),
    "snapshot_epochs": ("snapshot",),
    "warmup_epochs": ("warmup_iter",),
    "step_epochs": ("stepsize", "stepvalue"),
}


def read_net(path: str, layer_types: Collection[str] = ()) -> schema.NetParameter:
    """Upgraded, and with its paths resolved. See `dialects.reconcile` for `layer_types`."""
    net = parse(path, schema.NetParameter(), layer_types)
    with located(path):
        legacy.upgrade_net(net)
    _resolve_paths(net, path)
    return net


def read_solver(path: str, overrides: Sequence[str] = ()) -> schema.SolverParameter:
    """Each override has the form field=value."""
    solver = parse(path, schema.SolverParameter())
    with located(path):
        legacy.upgrade_solver(solver)
    for override in overrides:
        with located(f"--set {override}"):
            _override(solver, override)
    for field in ("net", "train_net"):
        if solver.HasField(field):
            setattr(solver, field, resolve(getattr(solver, field), path))
    solver.test_net[:] = [resolve(net, path) for net in solver.test_net]
    solver.weights[:] = [
        ",".join(resolve(file.strip(), path) for file in files.split(","))
        for files in solver.weights
    ]
    for net in legacy.inline_nets(solver):
        _resolve_paths(net, path)
    if not solver.HasField("snapshot_prefix"):
        solver.snapshot_prefix = os.path.splitext(path)[0]
    elif solver.snapshot_prefix.endswith("/") or os.path.isdir(solver.snapshot_prefix):
        solver.snapshot_prefix = os.path.join(solver.snapshot_prefix, Path(path).stem)
    return solver


def parse(path: str, message: M, layer_types: Collection[str] = ()) -> M:
    """The file as it is written, but for the forks' hints."""
    text = read_text(path, SIZE_LIMIT)
    require("\0" not in text, f"{path}: is a binary file, not a prototxt")
    if isinstance(message, schema.SolverParameter) and "device_id" in text:
        text = dialects.respell_device_list(text, path)
    failure = None
    if not any(hint in text for hint in dialects.SCHEMA_HINTS):
        failure = _fill(message, text)
        if failure is None:
            return message
    # After a syntax error the outline is guesswork, and its unknown fields would mislead.
    syntax = _fill(message, text, allow_unknown_field=True)
    if syntax is None or "Enum type" in str(syntax) or "no field named" in str(failure):
        text = dialects.reconcile(text, path, message.DESCRIPTOR, layer_types)
        syntax = _fill(message, text)
    if syntax:
        line = syntax.GetLine()
        raise UserError(f"{path}:{line}: {_cause(syntax)}" if line else f"{path}: {_cause(syntax)}")
    return message


def place(path: str, field: str, name: str | None = None, namesakes: int = 0) -> str:
    """`path:line` of a top-level field, or of the layer with this name that follows `namesakes`
    others. Just `path` if there is no such file or line.
    """
    with suppress(UserError, IndexError):
        entries = outline.scan(read_text(path, SIZE_LIMIT), path).entries
        found = [
            entry
            for entry in entries
            if entry.name in (field, f"{field}s")
            and name in (None, (entry.find("layer") or entry).text("name"))
        ]
        return f"{path}:{found[namesakes].line}"
    return path


def _fill(message: Message, text: str, **options: Any) -> text_format.ParseError | None:
    message.Clear()
    try:
        text_format.Parse(text, message, **options)
    except text_format.ParseError as error:
        return error
    except (RecursionError, ValueError, IndexError) as error:
        return text_format.ParseError(f"cannot be parsed: {error}")
    return None


def _cause(error: text_format.ParseError) -> str:
    # Protobuf opens with the position and sometimes the whole source line.
    cause = re.sub(r"^\d+(:\d+)? : ('.*?': )?", "", str(error)).rstrip(".")
    if "'utf-8' codec" in cause:
        return "a quoted value is not UTF-8; save the file as UTF-8"
    return cause[:300]


def _override(solver: schema.SolverParameter, override: str) -> None:
    path, equals, value = (part.strip() for part in override.partition("="))
    require(equals, "write it as field=value")
    *outer, name = path.split(".")
    message: Any = solver
    for part in [*outer, name]:
        fields = message.DESCRIPTOR.fields_by_name
        require(part in fields, f'there is no field "{part}"{suggestion(part, fields)}')
        field = fields[part]
        if part is not name:
            require(field.message_type and not field.is_repeated, f"{part} has no single fields")
            message = getattr(message, part)
    message.ClearField(name)
    if not outer and value:
        _clear_other_unit(solver, name)
    values = value.split(",") if field.is_repeated and not field.message_type else [value]
    for text in filter(None, map(str.strip, values)):
        if field.type == field.TYPE_STRING and text[0] not in "\"'":
            text = '"{}"'.format("".join(f"\\{byte:03o}" for byte in os.fsencode(text)))
        try:
            text_format.Merge(f"{name}: {text}", message)
        except text_format.ParseError as error:
            raise UserError(_cause(error)) from None
    legacy.upgrade_solver(solver)


def _clear_other_unit(solver: Any, name: str) -> None:
    """An override wins, whether the file gives that length in iterations or in epochs."""
    is_tested = solver.test_iter or solver.exact_test
    has_interval = solver.HasField("test_interval") or solver.HasField("test_epochs")
    if name == "max_iter" and solver.epochs and is_tested and not has_interval:
        solver.test_epochs = 1  # which `epochs` has implied
    in_epochs = (field for field, in_iterations in IN_EPOCHS.items() if name in in_iterations)
    for field in (*IN_EPOCHS.get(name, ()), *in_epochs):
        solver.ClearField(field)


def _resolve_paths(net: schema.NetParameter, named_in: str) -> None:
    for layer in net.layer:
        for field, options in layer.ListFields():
            if field.name.endswith("_param"):
                _resolve_options(field, options, named_in)


def _resolve_options(field: Any, value: Any, named_in: str) -> None:
    if not field.message_type:
        return
    for options in [value] if isinstance(value, Message) else value:
        for option, inner in options.ListFields():
            if isinstance(inner, str) and (
                option.name in _PATH_FIELDS or option.full_name in PATHS
            ):
                setattr(options, option.name, resolve(inner, named_in))
            _resolve_options(option, inner, named_in)
