"""mpicaffe upgrade_net_proto_text"""

from mpicaffe.cli.command import COMMANDS
from mpicaffe.cli.upgrade_command import UpgradeCommand
from mpicaffe.tools.upgrade import upgraded_net_text


@COMMANDS.register("upgrade_net_proto_text")
class UpgradeNetProtoText(UpgradeCommand):
    """rewrite an old net definition in today's syntax"""

    upgraded = staticmethod(upgraded_net_text)
