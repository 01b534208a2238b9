"""mpicaffe run"""

import multiprocessing
import os
import runpy
import sys
import time
import traceback
from contextlib import suppress

from mpicaffe.cli.batch_flags import BATCH_FLAGS, read_batch_options
from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import NET_FLAGS, Flag
from mpicaffe.cli.gpus import flagged_precision
from mpicaffe.errors import UserError
from mpicaffe.formats.files import read_bytes
from mpicaffe.layers.python_modules import note_python_2, stand_in_for_caffe
from mpicaffe.log import log
from mpicaffe.pycaffe import children, settings
from mpicaffe.pycaffe.batch import BatchJob
from mpicaffe.pycaffe.stopping import Stopped
from mpicaffe.solvers.agreement import require_same
from mpicaffe.tools.batch_job import STOPPED

_WAIT_FOR_FIRST = 3  # seconds, in which rank 0 may end the job, with its log


@COMMANDS.register("run")
class RunScript(Command):
    """run a pycaffe script, in which `import caffe` gives mpicaffe"""

    positional = required = ("script",)
    rest = "arguments"
    passes_on = True
    flags = {
        "script": Flag("a Python file; all that follows it is passed to it"),
        **BATCH_FLAGS,
        **{name: NET_FLAGS[name] for name in ("dtype", "precision", "engine", "plugin", "dialect")},
    }

    def run(self) -> int:
        script = self.arguments.script
        read_bytes(script, 0)
        options = read_batch_options(self.arguments)
        require_same(self.job.communicator, {"--resume": str(options.resume)})
        _ = self.job.threads  # together, because a script may build a net on one rank only
        precision = flagged_precision(self.arguments, on_gpu=True)  # the script has yet to say
        settings.choose_engine(self.arguments.engine, precision or "float32")
        settings.choose_dialect(self.arguments.dialect)
        stand_in_for_caffe()
        sys.argv = [script, *self.arguments.rest]
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        sys.path.insert(1, os.path.dirname(children.__file__))
        with BatchJob(options, self.job) as batch:
            code = self._run_script(script, batch)
            if self.job.mpi and not code:
                self.job.mpi.failures.leave()  # a signal must not kill the first to end
        if batch.is_main_process and isinstance(code, Stopped):
            return self._stop(batch)
        if batch.is_main_process and not batch.solver_count:
            for name in sorted(self.arguments.given.keys() & BATCH_FLAGS.keys()):
                log.warning("--%s is ignored: the script's own process has made no solver", name)
        return self._exit(script, code)

    def _run_script(self, script: str, batch: BatchJob) -> object:
        """Returns what the script gives to `sys.exit`, or what has stopped it."""
        code: object = None
        try:
            try:
                runpy.run_path(script, run_name="__main__")
            except SystemExit as request:
                code = request.code
            finally:
                batch.signals.has_ended = True
            batch.signals.require_running()
            if batch.is_main_process and not code:
                batch.conclude()
        except Stopped as stop:  # its traceback keeps the script's solvers
            if isinstance(stop, KeyboardInterrupt) and not batch.has_trained:
                raise
            if batch.is_main_process:
                batch.save_alone()
            return stop
        except Exception as error:
            raise UserError(_explain(script, error)) from None
        return code

    def _stop(self, batch: BatchJob) -> int:
        log.info("The script has been stopped")
        for worker in multiprocessing.active_children():  # Python would wait for them
            worker.terminate()
        if self.job.mpi and not batch.signals.is_agreed:
            # The other ranks may be anywhere in the script.
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            time.sleep(_WAIT_FOR_FIRST if self.job.communicator.rank else 0)
            self.job.mpi.failures.abort(STOPPED)
        return STOPPED

    def _exit(self, script: str, code: object) -> int:
        if not isinstance(code, int | None):
            raise UserError(str(code))
        if code and self.job.mpi:
            report = f"{script} exited with status {code}"
            return self.job.mpi.failures.end_job(report, code, log.error)
        return code or 0


def _explain(script: str, error: Exception) -> str:
    """The script's line for a mistake that we can name, and otherwise the script's traceback."""
    note_python_2(error)
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename != script:
        del report.stack[0]
    lines = [frame.lineno for frame in report.stack if frame.filename == script]
    if isinstance(error, UserError) and lines:
        return f"{script}:{lines[-1]}: {error}"
    return f"{script} failed:\n{''.join(report.format()).rstrip()}"
