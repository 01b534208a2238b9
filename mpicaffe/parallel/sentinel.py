"""A process that kills its parent once that stops sending heartbeats.

It stands behind the watchdog's thread, which cannot run while native code hangs with the
interpreter's lock. A timer would not do, as it would also run out while the job is suspended.
This file runs as a script, and imports only the standard library.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

_TICK = 0.5  # seconds
BEAT, PAUSE = b".", b"-"  # after PAUSE, no silence is too long until the next BEAT


def main(parent: int, seconds: float, message: str) -> None:
    silence, heard = 0.0, BEAT
    while silence < seconds:
        if select.select([0], [], [], _TICK)[0]:
            silence = 0.0
            if not (heard := os.read(0, 4096)):
                return
        elif not (heard.endswith(PAUSE) or _is_stopped(parent)):
            silence += _TICK
        if os.getppid() != parent:
            return
    with suppress(OSError):
        if select.select([], [2], [], 1)[1]:  # a full pipe may be the very cause
            line = f"E{time.strftime('%m%d %H:%M:%S')}.000000 {parent:5d} sentinel.py:0] {message}"
            os.write(2, f"{line}\n".encode())
            time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
    os.kill(parent, signal.SIGKILL)


def _is_stopped(process: int) -> bool:
    """By SIGSTOP, or in a debugger."""
    with suppress(OSError), open(f"/proc/{process}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    return False


if __name__ == "__main__":
    # Launchers and terminals send these to a rank's whole group.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
