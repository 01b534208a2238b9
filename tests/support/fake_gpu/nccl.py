"""cupy.cuda.nccl, over a Unix socket in a temporary folder. Rank 0 does the sums.

A collective returns at once, and holds up its stream until every rank has made it, or until this
rank aborts. A rank that has gone is waited for as long as any other.
"""

import os
import socket
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from multiprocessing.connection import Client, Listener

from tests.support.fake_gpu.arrays import at_address
from tests.support.fake_gpu.timeline import local, machine, stream_at

NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 7, 8
_TYPES = {NCCL_FLOAT32: "float32", NCCL_FLOAT64: "float64"}


class NcclError(RuntimeError):
    pass


def __getattr__(name):
    if name == "available":
        return "nccl" not in machine.missing
    raise AttributeError(name)


def get_unique_id():
    return os.path.join(tempfile.gettempdir(), f"nccl-{uuid.uuid4().hex}").encode()


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._rank, self._aborted, address = rank, threading.Event(), commId.decode()
        if rank in machine.nccl_fails_on:
            raise NcclError("NCCL_ERROR_SYSTEM_ERROR: unhandled system error")
        if rank == 0:
            with Listener(address, backlog=ndev) as listener:
                self._peers = [listener.accept() for _ in range(ndev - 1)]
        else:
            self._peers = [_connect(address)]
        gpus = self._gather(machine.visible()[local.device])
        if len(set(gpus)) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: duplicate GPU")

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert sendbuf == recvbuf and op == NCCL_SUM
        self._replace(recvbuf, count, datatype, stream, sum)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        assert sendbuff == recvbuff
        self._replace(recvbuff, count, datatype, stream, lambda arrays: arrays[root])

    def abort(self):
        self._aborted.set()
        for peer in self._peers:
            with socket.socket(fileno=os.dup(peer.fileno())) as line, suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    def _replace(self, address, count, datatype, stream, combine):
        if self._aborted.is_set():
            raise NcclError("NCCL_ERROR_INVALID_ARGUMENT: invalid argument")
        array = at_address(address, (count,), (1,), _TYPES[datatype])

        def exchange():
            try:
                arrays = self._gather(array._view)
            except (EOFError, OSError):
                self._aborted.wait()
                return
            assert {len(other) for other in arrays} == {count}, "the ranks' calls differ"
            array._view[...] = combine(arrays)

        stream_at(stream)._submit_collective(exchange, array)

    def _gather(self, value):
        if self._rank:
            self._peers[0].send((self._rank, value))
            return self._peers[0].recv()
        received = dict(peer.recv() for peer in self._peers)
        values = [value, *(received[rank] for rank in sorted(received))]
        for peer in self._peers:
            peer.send(values)
        return values


def _connect(address):
    for _ in range(6000):
        try:
            return Client(address)
        except (FileNotFoundError, ConnectionRefusedError):
            time.sleep(0.01)
    raise NcclError("rank 0 does not answer")
