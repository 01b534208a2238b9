"""Solver and net definitions in protobuf's text format."""

import os
import re
from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from mpicaffe.errors import UserError, located, suggestion
from mpicaffe.formats import legacy, schema
from mpicaffe.formats.files import read_text

M = TypeVar("M", bound=Message)


def read_net(path: str) -> schema.NetParameter:
    net = _parse(path, schema.NetParameter())
    with located(path):
        legacy.upgrade_net(net)
    return net


def read_solver(path: str) -> schema.SolverParameter:
    solver = _parse(path, schema.SolverParameter())
    with located(path):
        legacy.upgrade_solver(solver)
    if not solver.HasField("snapshot_prefix"):
        solver.snapshot_prefix = os.path.splitext(path)[0]
    elif os.path.isdir(solver.snapshot_prefix):
        solver.snapshot_prefix = os.path.join(solver.snapshot_prefix, Path(path).stem)
    return solver


def _parse(path: str, message: M) -> M:
    text = read_text(path)
    if "\0" in text:
        raise UserError(f"{path}: is a binary file, not a prototxt")
    try:
        return text_format.Parse(text, message)
    except text_format.ParseError as error:
        raise UserError(_explain(path, error, message)) from None


def _explain(path: str, error: text_format.ParseError, root: Message) -> str:
    # Protobuf opens with the position and sometimes the whole source line.
    cause = re.sub(r"^\d+(:\d+)? : ('.*?': )?", "", str(error)).rstrip(".")
    if "'utf-8' codec" in cause:
        cause = "a quoted value is not UTF-8; save the file as UTF-8"
    unknown = re.search(r'type "caffe\.(\w+)" has no field named "(\w+)"', cause)
    if unknown:
        owner, field = unknown.groups()
        known = schema.DESCRIPTOR.message_types_by_name[owner].fields_by_name
        cause = f'{owner} has no field "{field}"{suggestion(field, known)}'
        if owner == root.DESCRIPTOR.name == "SolverParameter" and field in ("layer", "name"):
            cause += "; this looks like a net, and a solver is needed"
        if owner == root.DESCRIPTOR.name == "NetParameter" and field in ("net", "base_lr"):
            cause += "; this looks like a solver, and a net is needed"
    line = error.GetLine()
    return f"{path}:{line}: {cause}" if line else f"{path}: {cause}"
