"""Running a net's layers as their `Needs` ask, in training and in tests."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from mpicaffe.core.context import Context
from mpicaffe.core.cursor import BatchCursor
from mpicaffe.formats import plain
from mpicaffe.layers.data_base import DataLayer
from mpicaffe.layers.inputs import Input
from mpicaffe.layers.needs import LayerState, Needs
from mpicaffe.layers.user_code import generators
from mpicaffe.layers.user_code.rank_view import RankView
from mpicaffe.layers.user_code.state import UserState
from mpicaffe.net.node import Node
from mpicaffe.net.sharding import saving
from mpicaffe.net.sharding.dealer import Dealer
from mpicaffe.net.sharding.relay import Relay
from mpicaffe.net.sharding.sources import Source

LayerPass = Callable[[], None]


class Sharding:
    """On several ranks, all make each call together, except for `save`."""

    def __init__(self, context: Context, cursor: BatchCursor, *, is_active: bool) -> None:
        """Only a solver's nets and a scored net are active. Any other runs its layers plainly."""
        self._context, self._cursor, self._is_active = context, cursor, is_active
        self._view = RankView(hides_ranks=is_active and cursor.is_test)
        self.needs: dict[Node, Needs] = {}
        self.states: dict[Node, LayerState] = {}  # of the layers other than data layers
        self.escorted: set[Node] = set()  # the nodes whose passes must go through this object
        self.is_watching = not cursor.is_test  # users' layers for state, in the first round
        self.is_tested = False  # whether a test has begun
        self._sources: dict[Node, Source] = {}
        self._relays: dict[Node, Relay] = {}
        self._forbidden: set[Node] = set()  # layers that may not go on from the last batch
        self._has_started = self._is_examined = self.is_in_round = False
        self._pending: saving.Saved | None = None

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        self._generators_at_setup = generators.get_states()
        with self._view.applied():
            yield

    def adopt(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes if self._is_active else ()
        for node in self._nodes:
            needs, state = node.layer.needs_of_ranks(), node.layer.create_state()
            if needs or state:
                self.needs[node] = needs
            if Needs.DEALING in needs:
                assert isinstance(state, UserState)
                self._sources[node] = Source(node, state, replace(self._view))
            elif state:
                self.states[node] = state
        if self._sources or self._context.scripted:
            generators.reserve()
        self.escorted = {*self._sources, *self.states}
        self._unseen = set(self.states)  # not yet watched: a script may run only some layers
        self.dealer = Dealer(list(self._sources.values()), self._context, self._cursor)
        self._keys = saving.layer_keys([node for node in nodes if node in self.escorted])
        self._has_user_code = any(not node.layer.is_built_in for node in self._nodes)
        # Whether a `setup` drew from the global generators. Nothing else has drawn yet.
        self.setup_draws = self._has_user_code and (
            plain.digest(self._generators_at_setup) != plain.digest(generators.get_states())
        )
        self._cursor.pools_counts = self._is_active and self._is_parallel_training

    @property
    def is_collective(self) -> bool:
        """Whether a forward pass on one rank may wait for the others."""
        if not self._is_parallel_training:
            return False
        if not self._is_examined:
            return bool(self._sources) or self._waits or any(map(self._shares_state, self.states))
        return self._waits or any(relay.is_on for relay in self._relays.values())

    def start(self) -> None:
        """Note what the layers begin with, and put back a snapshot's states. That waits until now,
        because a script may first hand a layer its data, or seed a generator.
        """
        if self._has_started and self._pending is None:
            return
        if not self._has_started:
            self._has_started = True
            for state in self.states.values():
                state.start()
            for source in self._sources.values():
                source.start()
        if self._pending is not None:
            saved, self._pending = self._pending, None
            self._restore(saved)
        if self._is_parallel_training and not self._is_examined:
            self.dealer.note_generators()

    def begin_round(self) -> None:
        """In training. Until `end_round`, a backward pass follows each forward pass."""
        self.is_in_round = True
        self.dealer.share_generators()

    def end_round(self) -> None:
        self.is_in_round = False
        if self.escorted:
            self.dealer.catch_up()
            for node, relay in self._relays.items():
                if node not in self._unseen:
                    relay.end_round()
            self.is_watching &= bool(self._unseen)

    def forward(self, node: Node, run: LayerPass) -> None:
        self.start()
        if not self._is_examined:
            self._examine()
        if node in self._sources:
            self.dealer.forward(self._sources[node], run)
            return
        run = partial(self._run, node, "forward", run)
        if node in self._relays:
            relay = self._relays[node]
            relay.forward(run, may_hold=relay.is_on and self.is_in_round and not self._waits)
        else:
            run()

    def backward(self, node: Node, run: LayerPass) -> None:
        if node in self._sources:
            run()
            return
        self._run(node, "backward", run)
        if node in self._relays:
            self._relays[node].after_backward()

    def save(self) -> saving.Saved:
        """This rank's states, as those of one process."""
        if self._pending is not None:
            rank, ranks = self._context.rank, self._context.ranks
            return {k: [saving.pick(v, rank, ranks)[0]] for k, v in self._pending.items()}
        saved: dict[str, Any] = {}
        if self._has_started:
            self.dealer.catch_up()
            saved |= {self._keys[node]: source.save() for node, source in self._sources.items()}
        for node, state in self.states.items():
            if (self._has_started or not state.is_opaque) and (kept := state.save()) is not None:
                saved[self._keys[node]] = kept
        if self.escorted and not self._cursor.is_test:
            saved[saving.SHARING] = {
                "ranks": self._context.ranks,
                "generators": self.dealer.shared_generators,
                "own_data": self._context.ranks > 1 and self._has_own_data(),
                "pools_counts": self._cursor.pools_counts,
            }
        if self._has_user_code and not self._cursor.is_test:
            saved[saving.GENERATORS] = plain.encode(generators.get_states())
            saved[saving.GENERATORS_AT_SETUP] = plain.encode(self._generators_at_setup)
        return {key: [value] for key, value in saved.items()}

    def load(self, saved: saving.Saved) -> None:
        """It takes effect with `start`. A script can see most of it at once."""
        self._pending = saved if self.escorted else None
        self.dealer.rewind()
        rank, ranks = self._context.rank, self._context.ranks
        for node, key in self._keys.items() if self._context.scripted else ():
            if key in saved and not node.layer.is_built_in:
                kept, _ = saving.pick(saved[key], rank, ranks)
                if node in self.states:
                    self.states[node].load(kept)
                elif kept["ranks"] == ranks and None not in saved[key]:
                    self._sources[node].state.load(kept["state"])

    def _restore(self, saved: saving.Saved) -> None:
        context, cursor = self._context, self._cursor
        alike = self.dealer.alike_generators() if saving.GENERATORS in saved else []
        for node, state in self.states.items():
            if values := saved.get(self._keys[node]):
                saving.restore_state(node, state, values)
            else:
                state.resume_unsaved()
        sources = {source: saved.get(self._keys[node]) for node, source in self._sources.items()}
        saving.restore_sources(sources, context, cursor)
        if saving.GENERATORS in saved:
            saving.restore_generators(saved, context, alike)
        sharing = saved.get(saving.SHARING, [{"ranks": 1}])[0]
        if self._is_parallel_training and sharing["ranks"] > 1:
            self.dealer.shared_generators = sharing["generators"]
            cursor.pools_counts = sharing["pools_counts"]
            self.dealer.share_generators()
            self.dealer.report()

    def _examine(self) -> None:
        self._is_examined = True
        if not self._is_parallel_training:
            return
        self.dealer.examine_training(has_shared_data=any(self._sharing_of_data_layers()))
        if self.dealer.is_dealing:  # one process divides each batch's loss by its own count
            self._cursor.pools_counts = False
        feeding = _feeding_a_loss(self._nodes)
        for node in filter(self._shares_state, self.states):
            state = self.states[node]
            if state.is_opaque or not self._context.engine.on_device:
                self._relays[node] = Relay(node, state, feeds_loss=node in feeding)
            else:  # the host would have to wait for the device in every pass
                self._forbidden.add(node)

    def _shares_state(self, node: Node) -> bool:
        """Whether its state goes from rank to rank. A rank's own sequences stay on that rank."""
        needs = Needs.EARLIER_BATCHES in self.needs[node]
        return needs and (self.states[node].is_opaque or not self._has_own_data())

    def _has_own_data(self) -> bool:
        """Whether each rank has data of its own, from a script or a layer, and shares none."""
        shared = self._sharing_of_data_layers()
        if self.dealer.is_dealing or any(shared):
            return False
        has_stream = not all(source.is_constant for source in self._sources.values())
        return bool(shared) or has_stream or any(isinstance(n.layer, Input) for n in self._nodes)

    def _sharing_of_data_layers(self) -> list[bool]:
        return [node.layer.is_shared for node in self._nodes if isinstance(node.layer, DataLayer)]

    def _run(self, node: Node, part: str, run: LayerPass) -> None:
        state = self.states[node]
        if part == "forward" and node in self._forbidden:
            state.forbid(node.bottom)
        elif part == "forward" and self._cursor.is_test and self._context.ranks > 1:
            state.foresee(node.bottom)
        if state.is_opaque:
            watch = state.watching() if self.is_watching else nullcontext()
            with self._view.applied(), state.running(part), watch:
                run()
        else:
            run()
        if self.is_watching and not self._cursor.is_test:
            state.review(part)
            self._unseen.discard(node)

    @property
    def _is_parallel_training(self) -> bool:
        return self._context.ranks > 1 and not self._cursor.is_test

    @property
    def _waits(self) -> bool:
        """Whether a layer needs all ranks at once."""
        for node, needs in self.needs.items():
            if Needs.LABEL_COUNTS in needs and self._cursor.pools_counts:
                return True
            is_alone = Needs.EARLIER_BATCHES in needs and not self._shares_state(node)
            if Needs.OTHER_RANKS in needs and not is_alone:
                return True
        return False


def _feeding_a_loss(nodes: Sequence[Node]) -> set[Node]:
    feeding, wanted = set(), set[str]()
    for node in reversed(nodes):
        if any(node.loss_weights) or wanted.intersection(node.layer.param.top):
            feeding.add(node)
            wanted.update(node.layer.param.bottom)
    return feeding
