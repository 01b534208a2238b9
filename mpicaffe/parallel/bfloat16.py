"""An all-reduce that sends 16 bits for each value.

MPI cannot add 16-bit numbers. So each rank receives one slice from all ranks, adds it up in
float32, and hands the result back to all: a sum is rounded twice, however many ranks there are.
bfloat16 has the range of float32, so gradients need no scaling.
"""

from typing import TYPE_CHECKING

import numpy as np
from ml_dtypes import bfloat16

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

_MESSAGE_ELEMENTS = 1 << 20


class Bfloat16Sum:
    def __init__(self, group: "MpiCommunicator") -> None:
        self._group = group
        self._buffers = np.zeros((2, _MESSAGE_ELEMENTS + group.ranks), bfloat16)

    def all_reduce(self, array: np.ndarray) -> None:
        """Replace a flat array by its sum over the ranks, with the same bits on all of them."""
        group = self._group
        group.barrier()  # sleep until all ranks have come; after that, every poll moves data
        for start in range(0, len(array), _MESSAGE_ELEMENTS):
            piece = array[start : start + _MESSAGE_ELEMENTS]
            padded = -(-len(piece) // group.ranks) * group.ranks
            sent, received = self._buffers[:, :padded]
            sent[: len(piece)], sent[len(piece) :] = piece.astype(np.float32, copy=False), 0
            out, back = (a.view(np.uint16).reshape(group.ranks, -1) for a in (sent, received))
            group.all_to_all(out, back)
            total = received.astype(np.float32).reshape(group.ranks, -1).sum(axis=0)
            sent[: len(total)] = total
            group.all_gather_array(out[0], back)
            piece[...] = received[: len(piece)]
