"""Writing a net definition as Python expressions."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from mpicaffe.data.augment import options as augmentation
from mpicaffe.errors import suggestion
from mpicaffe.proto import caffe_pb2

__all__ = [
    "Function",
    "Layers",
    "NetSpec",
    "Parameters",
    "Top",
    "assign_proto",
    "layers",
    "param_name_dict",
    "params",
    "to_proto",
]


def param_name_dict() -> dict[str, str]:
    """For each layer type, its options field less "_param": InnerProduct has inner_product."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param") and field.message_type
    }


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Set a field. A dict fills a message, and a repeated field takes a list or one value."""
    fields = proto.DESCRIPTOR.fields_by_name
    if name not in fields:
        raise AttributeError(
            f'{proto.DESCRIPTOR.name} has no field "{name}"{suggestion(name, fields)}'
        )
    field, target = fields[name], getattr(proto, name)
    repeated = hasattr(target, "extend")
    for value in val if repeated and isinstance(val, list | tuple) else [val]:
        if isinstance(value, bool) and field.type != field.TYPE_BOOL:
            value = int(value)  # which protobuf used to do itself
        if isinstance(value, Mapping) and field.message_type:
            message = target.add() if repeated else target
            if name in augmentation.FIELDS:  # pycaffe drops an empty dict, but these then act
                message.SetInParent()
            for key, entry in value.items():
                assign_proto(message, key, entry)
        elif repeated:
            target.append(value)
        else:
            setattr(proto, name, value)


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn = fn
        self.n = n

    def to_proto(self) -> caffe_pb2.NetParameter:
        return to_proto(self)


class Function:
    """A layer: its type, its inputs and its options."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: Mapping[str, Any]) -> None:
        for index, top in enumerate(inputs):
            if not isinstance(top, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(top)})")
        self.type_name = type_name
        self.inputs = inputs
        self.params = dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


class NetSpec:
    """Assigning a top to an attribute or item names its blob and its layer."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        self.__dict__["tops"] = OrderedDict()

    def __setitem__(self, name: str, top: Any) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    def __setattr__(self, name: str, top: Any) -> None:
        self[name] = top

    def __getattr__(self, name: str) -> Any:
        tops = self.__dict__.get("tops", {})
        if name in tops:
            return tops[name]
        # The SSD fork's methods. As ordinary ones, they would hide the tops of these names.
        methods = {
            "keys": lambda: [*tops],
            "vals": lambda: [*tops.values()],
            "update": self._update,
        }
        if name not in methods:
            raise AttributeError(f'the NetSpec has no top "{name}"{suggestion(name, tops)}')
        return methods[name]

    def _update(self, name: str, options: Mapping[str, Any]) -> None:
        self[name].fn.params.update(options)

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def to_proto(self) -> caffe_pb2.NetParameter:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(f'"{name}" in the NetSpec is not a Top, but {type(top)}')
        return _build(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.Type(*bottoms, **options)` gives the tops of a new layer of that type."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("_"):
            raise AttributeError(type_name)

        def make(*inputs: Top, **options: Any) -> Any:
            function = Function(type_name, inputs, options)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return make


class Parameters:
    """`params.Pooling.MAX` is `caffe_pb2.PoolingParameter.MAX`."""

    def __getattr__(self, type_name: str) -> Any:
        return getattr(caffe_pb2, f"{type_name}Parameter")


layers = Layers()
params = Parameters()


def to_proto(*tops: Top) -> caffe_pb2.NetParameter:
    """The net that computes these tops, with numbered names."""
    return _build(tops, {})


def _build(
    wanted: Iterable[Top | Function], names: dict[Top | Function, str]
) -> caffe_pb2.NetParameter:
    net, counts = caffe_pb2.NetParameter(), Counter[str]()
    blobs: dict[Function, list[str]] = {}
    stems = param_name_dict() | {"Deconvolution": "convolution"}

    def name_of(item: Top | Function, type_name: str) -> str:
        if item not in names:
            counts[type_name] += 1
            names[item] = f"{type_name}{counts[type_name]}"
        return names[item]

    for function in _inputs_first(wanted):
        kind = function.type_name
        bottoms = [blobs[top.fn][top.n] for top in function.inputs]
        tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
        namesake = function.tops[0] if function.tops and function not in names else function
        layer = net.layer.add(name=name_of(namesake, kind), type=kind, bottom=bottoms, top=tops)
        _set_options(layer, f"{stems.get(kind)}_param", function.params)
        blobs[function] = list(layer.top)
    return net


def _inputs_first(wanted: Iterable[Top | Function]) -> Iterator[Function]:
    """Without recursion, as nets may be thousands of layers deep."""
    done: set[Function] = set()
    pending = [item.fn if isinstance(item, Top) else item for item in wanted][::-1]
    while pending:
        missing = [top.fn for top in pending[-1].inputs if top.fn not in done]
        if missing:
            pending += reversed(missing)
        elif (function := pending.pop()) not in done:
            done.add(function)
            yield function


def _set_options(layer: caffe_pb2.LayerParameter, field: str, options: Mapping[str, Any]) -> None:
    """A keyword is one of the type's own options if it can be, or else a field of the layer."""
    own = getattr(layer, field, None)
    own_fields = own.DESCRIPTOR.fields_by_name if own is not None else {}
    general = layer.DESCRIPTOR.fields_by_name
    for key, value in options.items():
        if own is not None and key in own_fields and not key.endswith("param"):
            assign_proto(own, key, value)
        elif key in general:
            assign_proto(layer, key, value)
        else:
            hint = suggestion(key, [*own_fields, *general])
            raise AttributeError(f'a {layer.type} layer has no option "{key}"{hint}')
