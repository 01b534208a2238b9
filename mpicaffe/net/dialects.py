"""Choosing, for each layer, the fork whose meaning it has. docs/forks.md gives the rules."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from google.protobuf.message import Message

from mpicaffe.core.forks import BVLC, FORKS, Meaning, Verdict, dialect_names
from mpicaffe.errors import UserError, require, suggestion
from mpicaffe.formats import snapshot_files
from mpicaffe.formats.added_fields import OWNERS
from mpicaffe.formats.schema import LayerParameter, NetParameter
from mpicaffe.layers.base import LAYERS, Layer
from mpicaffe.log import log
from mpicaffe.net.places import in_layer

# By a field or layer type that only forks have: those forks. Any one of them would explain it.
Signs = dict[str, set[str]]


def layer_types() -> list[str]:
    return sorted({*LAYERS, *(kind for fork in FORKS.values() for kind in fork.layers)})


def check_dialect(name: str) -> None:
    known = dialect_names()
    if name and name not in known:
        advice = f"{suggestion(name, known)}; known: {', '.join(known)}"
        raise UserError(f'unknown dialect "{name}"{advice}')


def meaning(layer: LayerParameter) -> Meaning | None:
    """Of a settled layer. None if it is the core's or a plugin's."""
    return FORKS[layer.dialect].layers.get(layer.type) if layer.dialect in FORKS else None


def layer_class(layer: LayerParameter) -> type[Layer]:
    """Of a settled layer."""
    found = meaning(layer)
    if found is None:
        _refuse_foreign_fields(layer, LAYERS[layer.type], ())
        return LAYERS[layer.type]
    fork = FORKS[layer.dialect]
    _refuse_foreign_fields(layer, kind := fork.load(found.layer), fork.lineage)
    return kind


def in_effect(net: NetParameter, layers: Iterable[LayerParameter]) -> list[str]:
    """The dialects that give settled layers their meaning."""
    names = {layer.dialect for layer in layers if meaning(layer)}
    if net.dialect in FORKS and FORKS[net.dialect].adapt:
        names.add(net.dialect)
    return sorted(names) or [BVLC]


class _Evidence:
    """What tells of a layer's fork, apart from the layer. Each is read only if it is needed."""

    def __init__(self, net: NetParameter, others: Iterable[Any], weights: Iterable[str]) -> None:
        self._net, self._others, self._weights = net, others, weights

    @cached_property
    def signs(self) -> Signs:
        signs: Signs = {}
        for message in (self._net, *self._others):
            signs.update(_fork_fields(message))
            if isinstance(message, NetParameter):
                for kind in {layer.type for layer in message.layer}.difference(LAYERS):
                    signs[kind] = {name for name, fork in FORKS.items() if kind in fork.layers}
                for name, fork in FORKS.items():
                    if fork.recognises(message):
                        signs[_form(name)] = {name}
        signs |= {each.words: {name} for name, each in self.verdicts.items() if each.is_forks}
        return signs

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        found = {name: fork.weighs(self._net, self._definitions) for name, fork in FORKS.items()}
        return {name: verdict for name, verdict in found.items() if verdict}

    def firm_signs(self, name: str) -> Signs:
        """All but those that a fork reads from the net's form or its weights."""
        weak = _form(name), name in self.verdicts and self.verdicts[name].words
        return {sign: owners for sign, owners in self.signs.items() if sign not in weak}

    def _definitions(self) -> list[snapshot_files.Definitions]:
        found = []
        for path in filter(None, self._weights):
            with suppress(UserError):  # which loading the file will raise
                found.append(snapshot_files.read_definitions(path))
        return found

    @cached_property
    def blob_counts(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for path in filter(None, self._weights):
            with suppress(UserError):  # which loading the file will raise
                layers = snapshot_files.read_weights(path).layers
                counts |= {layer.name: len(layer.blobs) for layer in layers}
        return counts


def settle(
    net: NetParameter,
    layers: Sequence[LayerParameter],
    others: Iterable[Any] = (),
    weights: Iterable[str] = (),
) -> None:
    """Write each fork's layer's `dialect`, and respell those that a fork only spells otherwise.

    `layers` are some of the net's, or copies. `others` are the job's solver and other nets.
    """
    check_dialect(net.dialect)
    if (fork := FORKS.get(net.dialect)) and fork.adapt:
        fork.load(fork.adapt)(net, layers)
    forked = {kind for fork in FORKS.values() for kind in fork.layers}
    evidence = _Evidence(net, others, weights)
    taken: dict[tuple[str, str], dict[str, None]] = {}
    passed_over: dict[tuple[str, str], Verdict] = {}
    for index, layer in enumerate(layers):
        if layer.type not in forked and not layer.dialect:
            continue
        with in_layer(layer):
            check_dialect(layer.dialect)
            asked, rewritten = layer.dialect or net.dialect, set[tuple[str, str]]()
            while True:
                name, reason = _choose(layer, asked, evidence, rewritten)
                if name == BVLC:
                    rivals = {} if asked or rewritten else _rivals(layer, evidence)
                    passed_over |= rivals
                    if rivals or layer.dialect in FORKS:
                        layer.dialect = BVLC
                    break
                if layer.dialect != name:
                    taken.setdefault((name, reason), {})[layer.type] = None
                if not (found := FORKS[name].layers[layer.type]).rewrite:
                    layer.dialect = name
                    break
                rewritten.add((name, layer.type))
                _ = evidence.signs  # before this takes one away
                earlier = [layers[:index]] if found.looks_back else []
                FORKS[name].load(found.rewrite)(layer, *earlier)
    for (name, reason), kinds in taken.items():
        log.info("Dialect %s (%s) for %s: %s", name, FORKS[name].title, ", ".join(kinds), reason)
    for (name, kind), verdict in passed_over.items():
        if verdict.is_forks is None:
            log.warning(
                f"Nothing tells whether this net's {kind} is Caffe's or {_list([name])}'s, so it "
                f"is Caffe's: %s. Choose with --dialect {name} or --dialect {BVLC}, "
                "or caffe.set_dialect() in a script",
                verdict.words,
            )
        else:
            log.info("Dialect %s for %s: by %s", BVLC, kind, verdict.words)


def _rivals(layer: LayerParameter, evidence: _Evidence) -> dict[tuple[str, str], Verdict]:
    """By fork and type: the verdicts of those in which a layer of Caffe's would differ."""
    return {
        (name, layer.type): verdict
        for name, verdict in evidence.verdicts.items()
        if (found := FORKS[name].layers.get(layer.type))
        and found.follows_form
        and not verdict.is_forks
    }


def _choose(
    layer: LayerParameter, asked: str, evidence: _Evidence, done: Collection[tuple[str, str]]
) -> tuple[str, str]:
    """A dialect, and why. `done` has the forks and types whose respelling the layer has had."""
    kind = layer.type
    having = [name for name in FORKS if kind in FORKS[name].layers and (name, kind) not in done]
    is_plugins = kind in LAYERS and not LAYERS[kind].__module__.startswith("mpicaffe.")
    if is_plugins or not having:
        return BVLC, ""
    fitting = [name for name in having if FORKS[name].layers[kind].fits(layer)]
    for name in FORKS[asked].lineage if asked in FORKS else ():
        if name in fitting:
            return name, "as asked"
    own = dict(_fork_fields(layer))
    if kind in LAYERS:  # Caffe's own, unless a sign says otherwise
        if fitting:
            signs = {} if asked == BVLC else evidence.signs
            fitting = [name for name in fitting if _is_marked(name, own, signs)]
            for name in fitting:
                firm = evidence.firm_signs(name) if signs else {}
                require(
                    FORKS[name].layers[kind].follows_form or _is_marked(name, own, firm),
                    f"is one thing in Caffe and another in {_list([name])}, and the net's form "
                    f"fits both; choose with --dialect {name} or --dialect {BVLC}, "
                    "or caffe.set_dialect() in a script",
                )
        if not fitting:
            return BVLC, ""
    elif len(having) == 1:
        return having[0], "no other fork has it"  # whose layer says what does not fit
    for name in [name for name in fitting if FORKS[name].layers[kind].is_rare]:
        if not _is_marked(name, own, evidence.signs):
            fitting.remove(name)
    require(fitting, f"its bottoms and fields fit none of the forks that have it: {_list(having)}")
    fitting, by_own = _narrow(fitting, own, kind in LAYERS)
    by_weights = ""
    if len(fitting) > 1 and any(FORKS[name].layers[kind].blobs for name in fitting):
        count = evidence.blob_counts.get(layer.name)
        weighed = {name for name in fitting if count in FORKS[name].layers[kind].blobs}
        fitting, by_weights = _narrow(fitting, {f"its {count} blobs in the weights": weighed})
    fitting, by_others = _narrow(fitting, evidence.signs, kind in LAYERS)
    # A variant needs a sign of its own, or its base is meant.
    plain = [name for name in fitting if not set(FORKS[name].lineage[1:]).intersection(fitting)]
    if len(plain) == 1 < len(fitting):
        variants = " or ".join(name for name in fitting if name not in plain)
        return plain[0], f"nothing marks it as that of {variants}"
    if len({_code(name, kind) for name in plain}) > 1:
        raise UserError(
            f"is one thing in {_list(plain, ' and another in ')}, and nothing tells which is "
            f"meant; choose with {' or '.join(f'--dialect {name}' for name in plain)}, "
            "or caffe.set_dialect() in a script"
        )
    return plain[0], f"by {by_own or by_weights or by_others or 'its bottoms and fields'}"


def _narrow(names: list[str], signs: Signs, against_caffe: bool = False) -> tuple[list[str], str]:
    """Those that the signs leave, and a sign that told. Signs that disagree leave both sides."""
    left = {
        sign: {name for name in names if owners.intersection(FORKS[name].lineage)}
        for sign, owners in signs.items()
    }
    left = {sign: fit for sign, fit in left.items() if 0 < len(fit) < len(names) + against_caffe}
    if not left:
        return names, ""
    kept = set.intersection(*left.values()) or set.union(*left.values())
    return sorted(kept), min(left, key=lambda sign: (len(left[sign]), sign))


def _is_marked(name: str, own: Signs, signs: Signs) -> bool:
    """Whether there is reason to take a fork's layer in place of the usual one."""
    if any(owners.intersection(FORKS[name].lineage) for owners in own.values()):
        return True
    family = {other for other, fork in FORKS.items() if name in fork.lineage}
    return any(owners and owners <= family for owners in signs.values())


def _form(name: str) -> str:
    return f"the form of {FORKS[name].title}'s nets"


def _code(name: str, kind: str) -> Any:
    found = FORKS[name].layers[kind]
    return FORKS[name].load(found.layer or found.rewrite)


def _list(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(FORKS[name].title for name in sorted(names))


def _fork_fields(message: Any) -> Iterator[tuple[str, set[str]]]:
    """The fields and enum values in it, at any depth, that only forks have."""
    for field, value in message.ListFields():
        if field.full_name in OWNERS:
            yield field.name, OWNERS[field.full_name]
        if field.message_type and field.name != "blobs":
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fork_fields(inner)
        elif field.enum_type and isinstance(value, int):
            name = field.enum_type.values_by_number[value].name
            if owners := OWNERS.get(f"{field.enum_type.full_name}.{name}"):
                yield f"{field.name}: {name}", owners


def _refuse_foreign_fields(
    layer: LayerParameter, kind: type[Layer], lineage: Collection[str]
) -> None:
    """Options that the layer reads, but for a field that it knows nothing of."""
    for field, options in layer.ListFields():
        if field.name in (kind.reads or ()):
            for name, owners in _fork_fields(options):
                whose = f"{_list(lineage and [layer.dialect]) or 'Caffe'}'s {layer.type}"
                require(
                    owners.intersection(lineage),
                    f"{name} in {field.name} is from {_list(owners, ' or ')}, and {whose} lacks it",
                )
