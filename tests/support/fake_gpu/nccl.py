"""cupy.cuda.nccl, over a Unix socket in a temporary folder. Rank 0 does the sums."""

import os
import tempfile
import time
import uuid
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
        self._rank, address = rank, commId.decode()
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

    def _replace(self, address, count, datatype, stream, combine):
        array = at_address(address, (count,), (1,), _TYPES[datatype])
        arrays = self._gather(array._view)
        assert {len(other) for other in arrays} == {count}, "the ranks' calls differ"
        stream_at(stream)._submit(
            lambda: array._view.__setitem__(..., combine(arrays)), [], [array]
        )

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
