"""Which layer owns each parameter, and the values that it starts with."""

from collections.abc import Sequence
from copy import deepcopy

from mpicaffe.core.blob import Blob
from mpicaffe.core.parameters import Parameter, ParameterSpace
from mpicaffe.engines.base import Engine
from mpicaffe.errors import format_shape, require
from mpicaffe.formats import binaryproto
from mpicaffe.formats.schema import ParamSpec
from mpicaffe.layers.base import Layer
from mpicaffe.layers.blob_vec import BlobVec
from mpicaffe.layers.fillers import fill
from mpicaffe.net.node import Node
from mpicaffe.net.places import in_layer
from mpicaffe.net.weights import assign, match_layers


def build_space(nodes: Sequence[Node], lenders: Sequence[Node], engine: Engine) -> ParameterSpace:
    space = ParameterSpace(owned_parameters(nodes, lenders), engine)
    owned = {parameter.blob for parameter in space.parameters}
    for node in nodes:
        with in_layer(node.layer.param):
            _initialize(node.layer, owned)
        _seal(node.layer)
        for index, blob in enumerate(node.layer.blobs):  # with those that it borrows
            blob.values.may_change |= node.layer.is_statistic(index) or not node.layer.is_built_in
    return space


def owned_parameters(nodes: Sequence[Node], lenders: Sequence[Node]) -> list[Parameter]:
    """Layers that match one of `lenders` by name use its values, and are left out."""
    offered = [(node.name, node.layer) for node in lenders if node.layer.blobs]
    borrowers = dict(match_layers(nodes, offered))
    owners = _Owners()
    for layer in (node.layer for node in nodes):
        with in_layer(layer.param):
            if layer in borrowers:
                _borrow(layer, borrowers[layer])
            owners.add(layer, borrowed=layer in borrowers)
    return owners.parameters


class _Owners:
    def __init__(self) -> None:
        self.parameters: list[Parameter] = []
        self._named: dict[str, tuple[Parameter, ParamSpec]] = {}

    def add(self, layer: Layer, *, borrowed: bool) -> None:
        specs = list(layer.param.param)
        require(
            len(specs) <= len(layer.blobs),
            f"has {len(specs)} param entries, but only {len(layer.blobs)} parameter blob(s)",
        )
        specs += [ParamSpec()] * (len(layer.blobs) - len(specs))
        for index, (blob, spec) in enumerate(zip(layer.blobs, specs, strict=True)):
            if spec.name in self._named:
                parameter = self._share(blob, spec, borrowed)
            else:
                parameter = Parameter(blob, layer.index, spec.lr_mult, spec.decay_mult)
                if not borrowed:
                    self.parameters.append(parameter)
                if spec.name:
                    self._named[spec.name] = parameter, deepcopy(spec)
            parameter.has_gradient |= layer.param_propagate_down[index]
            parameter.is_statistic |= layer.is_statistic(index)

    def _share(self, blob: Blob, spec: ParamSpec, borrowed: bool) -> Parameter:
        parameter, agreed = self._named[spec.name]
        owner = parameter.blob
        permissive = spec.share_mode == ParamSpec.PERMISSIVE
        require(
            blob.count == owner.count if permissive else blob.shape == owner.shape,
            f'cannot share the parameter "{spec.name}": it is {format_shape(owner.shape)} '
            f"in an earlier layer and {format_shape(blob.shape)} here",
        )
        for field in ("lr_mult", "decay_mult"):
            if spec.HasField(field):
                require(
                    not agreed.HasField(field) or getattr(agreed, field) == getattr(spec, field),
                    f'the shared parameter "{spec.name}" has another {field} in an earlier layer',
                )
                setattr(agreed, field, getattr(spec, field))
        parameter.lr_mult, parameter.decay_mult = agreed.lr_mult, agreed.decay_mult
        if not borrowed:
            blob.values, blob.grads = owner.values, owner.grads
        return parameter


def _borrow(layer: Layer, lender: Layer) -> None:
    mine, theirs = (
        ", ".join(format_shape(blob.shape) for blob in side.blobs) for side in (layer, lender)
    )
    require(mine == theirs, f"has parameters of shape {mine}, but {theirs} in the training net")
    for blob, lent in zip(layer.blobs, lender.blobs, strict=True):
        blob.values = lent.values


def _seal(layer: Layer) -> None:
    """A parameter that was added from now on would be neither learned nor exchanged."""
    layer.blobs = blobs = layer.blobs if isinstance(layer.blobs, BlobVec) else BlobVec(layer)
    blobs.seal()


def _initialize(layer: Layer, owned: set[Blob]) -> None:
    inline = layer.param.blobs
    require(
        len(inline) in (0, len(layer.blobs)),
        f"lists {len(inline)} blobs, but has {len(layer.blobs)} parameter blob(s)",
    )
    for index, blob in enumerate(layer.blobs):
        if blob not in owned:
            continue
        if inline:
            assign(layer, index, binaryproto.decode_blob(inline[index].SerializeToString()))
        elif index in layer.fillers:
            with layer.engine.filling(blob.values.write()) as values:
                fill(values, layer.fillers[index], layer.random_key("fill", index))
