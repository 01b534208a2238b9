"""Rewriting old definitions and weights in today's syntax."""

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from mpicaffe.errors import UserError, located, require
from mpicaffe.formats import legacy, prototxt
from mpicaffe.formats.files import read_bytes
from mpicaffe.formats.schema import NetParameter, SolverParameter


def upgraded_net_text(path: str) -> bytes:
    net = prototxt.parse(path, NetParameter())
    with located(path):
        legacy.upgrade_net(net)
    return text_format.MessageToString(net).encode()


def upgraded_solver_text(path: str) -> bytes:
    solver = prototxt.parse(path, SolverParameter())
    with located(path):
        legacy.upgrade_solver(solver)
    return text_format.MessageToString(solver).encode()


def upgraded_net_binary(path: str) -> bytes:
    content = read_bytes(path)
    with located(path):
        try:
            net = NetParameter.FromString(content)
        except DecodeError:
            raise UserError("is not a binary Caffe net, or is damaged") from None
        require(net.layer or net.layers, "is not a binary Caffe net: it has no layers")
        if not (net.layers or net.input):
            return content  # with its checksum, and whatever a fork has added
        if not (net.input_shape or net.input_dim):
            net.ClearField("input")  # early weights files named their inputs, without shapes
        legacy.upgrade_net(net)
    return net.SerializeToString()
