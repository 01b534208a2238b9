"""mpicaffe run"""

import os
import runpy
import sys
import traceback

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, Flag
from mpicaffe.cli.gpus import flagged_precision
from mpicaffe.errors import UserError
from mpicaffe.formats.files import read_bytes
from mpicaffe.layers.python_modules import stand_in_for_caffe
from mpicaffe.log import log
from mpicaffe.pycaffe import children, settings


@COMMANDS.register("run")
class Run(Command):
    """run a pycaffe script, in which `import caffe` gives mpicaffe"""

    positional = ("script",)
    rest = "arguments"
    passes_on = True
    flags = {"script": Flag("a Python file; all that follows it is passed to it")} | {
        name: NET_FLAGS[name] for name in ("dtype", "precision", "engine", "plugin")
    }

    def run(self) -> int:
        script = self.arguments.required("script")
        read_bytes(script, 0)
        _ = self.job.threads  # together, because a script may build a net on one rank only
        precision = flagged_precision(self.arguments, on_gpu=True)  # the script has yet to say
        settings.choose_engine(self.arguments.text("engine"), precision or "float32")
        stand_in_for_caffe()
        sys.argv = [script, *self.arguments.rest]
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        sys.path.insert(1, os.path.dirname(children.__file__))
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as request:
            return self._exit(script, request.code)
        except Exception as error:
            raise UserError(_explain(script, error)) from None
        return 0

    def _exit(self, script: str, code: object) -> int:
        if not isinstance(code, int | None):
            raise UserError(str(code))
        if code and self.job.communicator:
            report = f"{script} exited with status {code}"
            return self.job.communicator.failures.end_job(report, code, log.error)
        return code or 0


def _explain(script: str, error: Exception) -> str:
    """The script's line for a mistake that we can name, and otherwise the script's traceback."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename != script:
        del report.stack[0]
    lines = [frame.lineno for frame in report.stack if frame.filename == script]
    if isinstance(error, UserError) and lines:
        return f"{script}:{lines[-1]}: {error}"
    return f"{script} failed:\n{''.join(report.format()).rstrip()}"
