"""Signals in the workers that a rank forks."""

from tests.support.processes import PYTHON, execute

SCRIPT = """
import ctypes, multiprocessing, signal, sys, time
from mpicaffe.parallel.signals import Action, SignalRequests

def stuck(ready):
    mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
    lock(mutex)
    ready.set()
    lock(mutex)  # no signal ends this wait, so Python runs no handler

def tidy(ready):
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1.5), sys.exit(7)))
    ready.set()
    time.sleep(60)

forking = multiprocessing.get_context("fork")
with SignalRequests({signal.SIGTERM: Action.STOP}):
    workers = []
    for work in (stuck, tidy):
        ready = forking.Event()
        workers.append(forking.Process(target=work, args=(ready,)))
        workers[-1].start()
        ready.wait()
    time.sleep(0.3)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(15)
        print("status", worker.exitcode)
        worker.kill()
"""


def test_a_term_ends_a_worker_that_is_stuck_and_leaves_one_with_its_own_handler_to_that():
    output = execute([PYTHON, "-c", SCRIPT])
    assert "status 143\nstatus 7\n" in output
