"""mpicaffe check"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, SET, SIZE_FLAGS, WEIGHTS, Flag, Integer
from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.tools.check import Checker


@COMMANDS.register("check")
class Check(Command):
    """describe a job, and find what would stop it, without running it"""

    positional = ("solver",)
    root_only = True
    flags = {
        "solver": Flag("the solver definition"),
        "model": Flag("a net definition to check, in place of a solver"),
        "ranks": Integer("the number of ranks that the job will have", "1", least=1),
        "weights": WEIGHTS,
        "set": SET,
        **SIZE_FLAGS,
    } | {name: NET_FLAGS[name] for name in ("level", "stage", "dialect", "dtype", "plugin")}

    def run(self) -> int:
        arguments, weights = self.arguments, self.arguments.weights
        context = self.job.create_context("reference", arguments.dtype)
        checker = Checker(context, arguments.ranks)
        if path := arguments.model:
            given = arguments.given.keys() & {"solver", "set", "ranks", *SIZE_FLAGS}
            require(not given, f"--model cannot be used with --{', --'.join(sorted(given))}")
            net = self.job.read_model()
            checker.check_weights([checker.check_net(net, path, [])], weights)
        else:
            path = arguments.solver
            require(path, "check needs --solver or --model")
            checker.check_solver(self.job.read_solver(), path)
        print(f"{len(checker.problems) or 'No'} problem(s) found.", flush=True)
        for problem in checker.problems:
            log.error("%s", problem)
        return 1 if checker.problems else 0
