"""mpicaffe link"""

from pathlib import Path

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.errors import require
from mpicaffe.log import log
from mpicaffe.tools.link import link


@COMMANDS.register("link")
class Link(Command):
    """put mpicaffe where scripts look for Caffe's tools and for pycaffe"""

    positional = required = ("caffe_root",)
    root_only = True
    flags = {"caffe_root": Flag("the folder in which scripts expect build/ and python/")}

    def run(self) -> None:
        root = Path(self.arguments.caffe_root)
        written, kept = link(root)
        log.info("Wrote %d files under %s and %s", len(written), root / "build", root / "python")
        require(
            not kept,
            f"your own files are left, and do not lead to mpicaffe: {', '.join(map(str, kept))}; "
            "move them away, and run link again",
        )
        log.info("For `import caffe`, put %s on PYTHONPATH", root.absolute() / "python")
