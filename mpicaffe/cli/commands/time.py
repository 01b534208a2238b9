"""mpicaffe time"""

from collections.abc import Callable, Iterable
from time import perf_counter

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import ITERATIONS, MODEL, NET_FLAGS, WEIGHTS, Flag
from mpicaffe.formats import schema
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.net.plan import Step
from mpicaffe.solvers.snapshots import start_nets


@COMMANDS.register("time")
class Time(Command):
    """time a model's forward and backward pass, layer by layer"""

    positional = required = ("model",)
    flags = {
        "model": MODEL,
        "weights": WEIGHTS,
        "iterations": ITERATIONS,
        "phase": Flag("the net's phase", "TRAIN", ("TRAIN", "TEST")),
    } | NET_FLAGS

    def run(self) -> None:
        iterations = self.arguments.iterations
        training = self.arguments.phase == "TRAIN"
        net = self.job.load_model(schema.TRAIN if training else schema.TEST)
        start_nets([net], self.arguments.weights)
        log.info("Performing Forward")
        log.info("Initial loss: %g", net.forward())
        log.info("Performing Backward")
        net.backward()

        log.info("*** Benchmark begins ***")
        log.info("Testing for %d iterations.", iterations)
        forward, backward = dict.fromkeys(net.steps, 0.0), dict.fromkeys(net.steps, 0.0)
        total = 0.0
        for iteration in range(1, iterations + 1):
            net.space.clear_gradients()
            elapsed = _time(net, net.runner.forward_steps, net.steps, forward)
            elapsed += _time(net, net.runner.backward_steps, reversed(net.steps), backward)
            log.info("Iteration: %d forward-backward time: %g ms.", iteration, elapsed)
            total += elapsed
        _log_layers(net, forward, backward, iterations)
        log.info("Average Forward pass: %g ms.", sum(forward.values()) / iterations)
        log.info("Average Backward pass: %g ms.", sum(backward.values()) / iterations)
        log.info("Average Forward-Backward: %g ms.", total / iterations)
        log.info("Total Time: %g ms.", total)
        log.info("*** Benchmark ends ***")


def _time(
    net: Net, run: Callable[[list[Step]], object], steps: Iterable[Step], totals: dict[Step, float]
) -> float:
    """Add each step's milliseconds to `totals`, and return their sum."""
    began = previous = perf_counter()
    for step in steps:
        run([step])
        net.context.engine.synchronize()
        now = perf_counter()
        totals[step] += 1000 * (now - previous)
        previous = now
    return 1000 * (previous - began)


def _log_layers(
    net: Net, forward: dict[Step, float], backward: dict[Step, float], iterations: int
) -> None:
    log.info("Average time per layer: ")
    for step in net.steps:
        for node in step.nodes:
            first = node is step.head
            how = step.implementation if first else f"fused into {step.head.name}"
            passes = (
                ("forward", forward, node.layer.forward_flops),
                ("backward", backward, node.backward_flops),
            )
            for direction, totals, flops in passes:
                milliseconds = totals[step] / iterations if first else 0
                rate = f", {flops / milliseconds / 1e6:.0f} GFLOP/s" if flops and first else ""
                log.info("%10s\t%s: %g ms.\t(%s%s)", node.name, direction, milliseconds, how, rate)
