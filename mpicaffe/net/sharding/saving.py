"""The layers' states and the global generators in a snapshot, at any rank count.

A snapshot has a list of values under each key: one for each rank, or a single one if all ranks had
the same. A script's own snapshot has None for all ranks but 0.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mpicaffe.core.context import Context
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.formats import plain
from mpicaffe.layers.needs import LayerState
from mpicaffe.layers.user_code import generators
from mpicaffe.layers.user_code.source_state import Signs
from mpicaffe.layers.user_code.state import ADVICE
from mpicaffe.log import log
from mpicaffe.net.node import Node
from mpicaffe.net.sharding.sources import Source

Saved = dict[str, list[Any]]
GENERATORS, GENERATORS_AT_SETUP, SHARING = "generators", "generators at setup", "sharing"


def layer_keys(nodes: Sequence[Node]) -> dict[Node, str]:
    seen: Counter[str] = Counter()
    keys = {}
    for node in nodes:
        options = node.layer.param.python_param
        key = f"layer {node.name} {options.layer or node.layer.param.type}"
        keys[node] = key + f" {seen[key]}" * bool(seen[key])
        seen[key] += 1
    return keys


def pick(values: Sequence[Any], rank: int, ranks: int) -> tuple[Any, bool]:
    """The value for a rank, and whether that is its own. Otherwise it is rank 0's."""
    if len(values) == ranks and values[rank] is not None:
        return values[rank], True
    return values[0], len(values) == 1


def had_own_data(saved: Saved) -> bool:
    return SHARING in saved and saved[SHARING][0]["own_data"]


def restore_setup_generators(saved: Saved, context: Context) -> None:
    """Before the layers are set up, so that they draw what they drew in the first run."""
    if GENERATORS_AT_SETUP in saved:
        states, is_own = pick(saved[GENERATORS_AT_SETUP], context.rank, context.ranks)
        was_alone = saved[SHARING][0]["ranks"] == 1
        if context.rank == 0 or (is_own and not was_alone):
            generators.set_states(plain.decode(states))


def restore_generators(saved: Saved, context: Context, alike: Sequence[str]) -> None:
    """On another rank count, a rank restores only those named in `alike`, from rank 0's."""
    states, is_own = pick(saved[GENERATORS], context.rank, context.ranks)
    is_own &= saved[SHARING][0]["ranks"] == context.ranks
    states = plain.decode(states)
    names = states if is_own or context.rank == 0 else alike
    generators.set_states({name: states[name] for name in names})


def restore_state(node: Node, state: LayerState, values: Sequence[Any]) -> None:
    context = node.layer.context
    if obstacle := state.load(pick(values, context.rank, context.ranks)[0]):
        log.warning(
            'The resume is not exact: in the layer "%s", %s; %s', node.name, obstacle, ADVICE
        )


def restore_sources(
    sources: Mapping[Source, Sequence[Any] | None], context: Context, cursor: BatchCursor
) -> None:
    """All ranks call it. A layer that cannot be put back is run up to where it was."""
    for source, values in sources.items():
        if values:
            _restore_source(source, values, context, cursor)
        elif cursor.rounds and not cursor.is_test:
            batches = cursor.rounds * cursor.round_size
            source.wind_to(batches, "the snapshot does not hold its state")
        if context.ranks > 1:
            furthest = max(context.communicator.all_gather(source.batches))
            if source.is_dealt is not False and source.batches < furthest:
                source.skip_to(furthest)  # winding may have stopped at another time on each rank


def _restore_source(
    source: Source, values: Sequence[Any], context: Context, cursor: BatchCursor
) -> None:
    saved, is_own = pick(values, context.rank, context.ranks)
    is_dealt, ranks = cursor.is_test or saved["is_dealt"], saved["ranks"]
    if is_dealt is None and context.ranks > 1 and _has_shards(source, context):
        is_dealt = False
    if not cursor.is_test:
        source.is_dealt = is_dealt if context.ranks > 1 else None
        source.is_constant = saved["is_constant"]
    if is_dealt is False and ranks != context.ranks:
        cause = f"each rank has its own data, and the snapshot is from {ranks} rank(s)"
        source.wind_to(saved["batches"] * ranks // context.ranks, cause)
    elif is_dealt is False and not is_own:
        source.wind_to(saved["batches"], "a script's snapshot() holds the state of rank 0 alone")
    elif obstacle := source.load(saved):
        source.wind_to(saved["batches"], obstacle)
    # Only rank 0's log is shown, and the other ranks may have had to do what it had not.
    if is_dealt is False and None in values and ranks == context.ranks:
        log.warning(
            'The resume is not exact: the other ranks run the layer "%s" up to its place, because '
            "a script's snapshot() holds the state of rank 0 alone",
            source.node.name,
        )


def _has_shards(source: Source, context: Context) -> bool:
    table = source.state.survey()
    own = source.view.was_asked, Signs.of(table, table).everything, generators.digests()
    asked, *states = zip(*context.communicator.all_gather(own), strict=True)
    return any(asked) and any(state != by_rank[0] for by_rank in states for state in by_rank)
