"""An all-reduce that sends 16 bits for each value.

MPI cannot add 16-bit numbers. So each rank receives one slice from all ranks, adds it up in
float32, and hands the result back to all: a sum is rounded twice, however many ranks there are.
bfloat16 has the range of float32, so gradients need no scaling.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

_MESSAGE_ELEMENTS = 1 << 20
_CACHED_ELEMENTS = 1 << 16
_NAN = 0x7FC0


def narrow(values: np.ndarray, halves: np.ndarray) -> None:
    """Round to the nearest bfloat16, and ties to even. `halves` holds uint16."""
    for start in range(0, len(values), _CACHED_ELEMENTS):
        piece = values[start : start + _CACHED_ELEMENTS].astype(np.float32, copy=False)
        bits = piece.view(np.uint32)
        rounded = bits >> 16
        rounded &= 1
        rounded += bits
        rounded += 0x7FFF
        rounded >>= 16
        np.copyto(rounded, _NAN, where=np.isnan(piece))  # a carry could have made it a number
        halves[start : start + len(piece)] = rounded


def widen(halves: np.ndarray) -> np.ndarray:
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32)


class HalfSum:
    def __init__(self, group: "Communicator") -> None:
        self._group = group
        self._buffers = np.zeros((2, _MESSAGE_ELEMENTS + group.ranks), np.uint16)

    def add_up(self, array: np.ndarray) -> None:
        """Replace a flat array by its sum over the ranks, with the same bits on all of them."""
        group = self._group
        group.barrier()  # sleep until all ranks have come; after that, every poll moves data
        for start in range(0, len(array), _MESSAGE_ELEMENTS):
            piece = array[start : start + _MESSAGE_ELEMENTS]
            padded = -(-len(piece) // group.ranks) * group.ranks
            sent, received = self._buffers[:, :padded]
            narrow(piece, sent)
            sent[len(piece) :] = 0
            group.deal_out(sent.reshape(group.ranks, -1), received.reshape(group.ranks, -1))
            total = widen(received).reshape(group.ranks, -1).sum(axis=0)
            narrow(total, sent)
            group.collect(sent[: len(total)], received.reshape(group.ranks, -1))
            piece[...] = widen(received[: len(piece)])
