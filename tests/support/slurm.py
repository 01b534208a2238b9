"""A real Slurm of one node, on loopback, with its own key, ports and folders."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.jobs import wait_until
from tests.support.processes import execute

PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
_SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge
SlurmUser=root
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
ReturnToService=2
SlurmdParameters=config_overrides
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=test Nodes={host} Default=YES State=UP
"""


def is_available():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


class Slurm:
    def __init__(self, settings):
        own = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        self.environment = own | {"SLURM_CONF": str(settings)}

    def __call__(self, *argv, **variables):
        return execute(list(map(str, argv)), env=self.environment | variables).strip()

    def state_and_restarts(self, job):
        fields = "--Format=State,RestartCnt"
        state, restarts = self(
            "squeue", "--noheader", "--states=all", f"--job={job}", fields
        ).split()
        return state, int(restarts)

    def see_through(self, job):
        """The job's last state. Spares it the two minutes that a requeued job waits."""
        hastened = 0

        def ended():
            nonlocal hastened
            state, restarts = self.state_and_restarts(job)
            if state == "PENDING" and restarts > hastened:
                # A run that starts in the second in which the last was ended counts as ended too.
                self("scontrol", "update", f"jobid={job}", "StartTime=now+2")
                hastened = restarts
            return state in ("COMPLETED", "FAILED", "CANCELLED") and state

        return wait_until(ended, pause=0.5)


@contextmanager
def running():
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        host, settings = socket.gethostname().partition(".")[0], home / "slurm.conf"
        settings.write_text(_SETTINGS.format(host=host, home=home, ports=_free_ports()))
        slurm = Slurm(settings)

        def serve(*argv):
            daemon = stack.enter_context(subprocess.Popen(argv, env=slurm.environment))
            stack.callback(daemon.kill)

        slurm("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        wait_until((home / "munge").exists)
        serve("slurmctld", "-D", "-i")
        serve("slurmd", "-D")
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T").endswith("idle"), pause=0.5)
        try:
            yield slurm
        finally:
            slurm("scancel", "--partition=test")
            wait_until(lambda: not slurm("squeue", "--noheader"), pause=0.5)


def _free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]
