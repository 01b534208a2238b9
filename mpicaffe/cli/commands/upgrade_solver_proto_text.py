"""mpicaffe upgrade_solver_proto_text"""

from mpicaffe.cli.command import COMMANDS
from mpicaffe.cli.upgrade_command import UpgradeCommand
from mpicaffe.tools.upgrade import upgraded_solver_text


@COMMANDS.register("upgrade_solver_proto_text")
class UpgradeSolverProtoText(UpgradeCommand):
    """rewrite an old solver definition in today's syntax"""

    upgraded = staticmethod(upgraded_solver_text)
