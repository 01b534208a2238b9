"""What a fork of Caffe declares about itself. Its code is named, and imported when it is needed."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

BVLC = "bvlc"  # the dialect of the core's own layers


@dataclass(frozen=True)
class Meaning:
    """What a layer type is in one fork. Code is named as "module:attribute": see `Fork.load`."""

    layer: str = ""  # its class
    export: str = ""  # its ONNX converter
    # In place of those two: a function that respells the LayerParameter as one that we have.
    rewrite: str = ""
    looks_back: bool = False  # whether that function also gets the layers before this one
    # Whether a LayerParameter can be this fork's. It is asked whatever the dialect.
    fits: Callable[[Any], bool] = lambda layer: True
    blobs: tuple[int, ...] = ()  # how many it has in a weights file, where that tells forks apart
    is_rare: bool = False  # if so, it rivals other forks' only on a sign of its fork
    # For one of Caffe's types: whether `Fork.recognises` or `Fork.weighs` alone may choose it.
    follows_form: bool = True


class Verdict(NamedTuple):
    """On a net that runs both in Caffe and in a fork, with different results."""

    is_forks: bool | None  # None if nothing tells
    words: str  # the sign that tells, or else how the results differ


@dataclass(frozen=True)
class Fork:
    package: str
    title: str  # for messages
    layers: Mapping[str, Meaning] = field(default_factory=dict)
    base: str = ""  # the fork that it was made from, whose fields and layers it has too
    # By the kind of a Registry, such as "filler": the names that it adds, and their code.
    offers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Whether a NetParameter is this fork's, for a sign that is neither a field nor a layer type.
    recognises: Callable[[Any], bool] = lambda net: False
    # Likewise, where the weights may tell too. It also gets a function that reads their
    # `Definitions`, and is None for a net that can be only one thing.
    weighs: Callable[[Any, Callable[[], Any]], Verdict | None] = lambda net, saved: None
    # A function of a net and its layers that gives them the fork's defaults, if it is asked for.
    # It may be called again on the same layers.
    adapt: str = ""

    @property
    def name(self) -> str:
        """That of its folder, and its dialect."""
        return self.package.rpartition(".")[2]

    @property
    def lineage(self) -> list[str]:
        """Its name, its base's, and so on."""
        return [self.name, *(FORKS[self.base].lineage if self.base else ())]

    def load(self, code: str) -> Any:
        """The module is in the fork's folder, unless its name starts with "mpicaffe."."""
        is_absolute = code.startswith("mpicaffe.")
        return pkgutil.resolve_name(code if is_absolute else f"{self.package}.{code}")


FORKS: dict[str, Fork] = {}


def declare(fork: Fork) -> None:
    FORKS[fork.name] = fork


def dialect_names() -> tuple[str, ...]:
    return BVLC, *FORKS
