"""Whether a test is split over the ranks. It is not if a layer keeps state between batches."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpicaffe.layers.needs import Needs
from mpicaffe.layers.user_code import generators
from mpicaffe.log import log
from mpicaffe.net import Net


class Splitting:
    """Watches one test for such layers. All ranks make each call together."""

    def __init__(self, net: Net) -> None:
        self._net, self._sharding, self._cursor = net, net.sharding, net.cursor
        self._communicator = net.context.communicator
        self._stateful = {
            node.name: state
            for node, state in net.sharding.states.items()
            if Needs.EARLIER_BATCHES in net.sharding.needs[node]
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile all ranks use rank 0's random state, so their data layers agree."""
        sharding = self._sharding
        sharding.start()
        own = generators.get_states() if sharding.dealer.sources and self._is_split else None
        if own:
            shared = self._communicator.broadcast(own)
            if self._communicator.rank:
                generators.set_states(shared)
        try:
            self._begin()
            yield
        finally:
            sharding.is_watching = False
            if own and self._communicator.rank:
                generators.set_states(own)

    def after_first_batch(self) -> None:
        """Rank 0 has run batch 0 while the others wait. Most layers show any state by then."""
        if self._is_first and self._is_split and self._stateful:
            self._stop_splitting(self._communicator.broadcast(self._find_stateful()), done=1)

    def must_repeat(self) -> bool:
        """Whether state has shown only later. If so, the net is back at the test's start."""
        net, dealer = self._net, self._sharding.dealer
        if not self._is_split:
            self._find_stateful()  # a snapshot holds more of such layers
            dealer.rewind()
            return False
        dealer.catch_up(has_begun=True)
        if not self._stateful:
            return False
        if name := next(filter(None, self._communicator.all_gather(self._find_stateful())), None):
            self._stop_splitting(name)
            log.info("Its results so far are dropped, and the test starts again")
            net.seek(self._start, self._cursor.seed)
            self._sharding.start()
            generators.set_states(self._generators)
            for state, handed in self._carried:
                state.take_over(handed)
            return True
        last = (self._cursor.round_size - 1) % net.context.ranks
        for state, _ in self._carried:  # the next test may go on from this one's last batch
            state.take_over(self._communicator.all_gather(state.hand_over())[last])
        return False

    def _begin(self) -> None:
        sharding = self._sharding
        self._is_first, sharding.is_tested = not sharding.is_tested, True
        # Noted now, because in a short test rank 0's first batch ends its round.
        self._rounds, self._turn = self._cursor.rounds, self._cursor.turn
        self._positions = {layer: layer.position for layer in self._net.data_layers.values()}
        if self._is_first and self._is_split and sharding.escorted:
            name = sharding.dealer.examine_test(setup_draws=sharding.setup_draws)
            self._stop_splitting(name, "may give each rank another stream")
            self._stop_splitting(self._communicator.broadcast(self._find_stateful()))
        states = self._stateful.values()
        sharding.is_watching = any(state.is_opaque and not state.is_needed for state in states)
        if self._is_split and states:
            self._start, self._generators = self._net.position(), generators.get_states()
            self._carried = [(state, state.hand_over()) for state in states if not state.is_opaque]

    @property
    def _is_split(self) -> bool:
        return self._net.context.ranks > 1 and self._cursor.is_split

    def _find_stateful(self) -> str | None:
        for state in self._stateful.values():
            state.review("forward")
        return next((name for name, state in self._stateful.items() if state.is_needed), None)

    def _stop_splitting(
        self, name: str | None, why: str = "keeps state between batches", done: int = 0
    ) -> None:
        if name is None or not self._is_split:
            return
        log.info('Rank 0 runs the whole test, because the layer "%s" %s', name, why)
        self._cursor.stop_splitting(self._rounds, self._turn + done)
        for layer, position in self._positions.items():
            layer.seek(position, self._cursor.turn)
