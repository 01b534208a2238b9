"""One forward and backward pass, as a solver runs it on the host or on a device."""

from collections.abc import Callable
from typing import Any

from mpicaffe.core.parameters import Span
from mpicaffe.log import log
from mpicaffe.net.net import Net
from mpicaffe.net.replay import OnFinal, Replay


class TrainingPass:
    def __init__(
        self, net: Net, ends_bucket: Callable[[Span], bool], *, debug_info: bool = False
    ) -> None:
        """A CUDA graph stops after each span that `ends_bucket`, so that its sum can begin."""
        self._net, self._replay = net, None
        if net.context.engine.on_device:
            obstacle = "of debug_info" if debug_info or net.debug_info else Replay.obstacle(net)
            if obstacle:
                log.info("No CUDA graph is used, because %s", obstacle)
            else:
                self._replay = Replay(net, ends_bucket)

    def run(
        self,
        on_final: OnFinal | None = None,
        *,
        first: bool = True,
        on_loss: Callable[[float], object] | None = None,
    ) -> Any:
        """Returns the loss: a float, or on a device an array that nobody has waited for.

        An iteration's `first` pass finds the gradients cleared. Its last gives `on_final` each
        span of them that is complete. On the host, `on_loss` is called before backward.
        """
        net = self._net
        if self._replay:
            return self._replay.run(on_final, first=first)
        loss = sum(net.run_steps(net.steps), 0.0)
        net.end_forward()
        if on_loss and not net.context.engine.on_device:
            on_loss(loss)
        net.backward(on_final)
        return loss
