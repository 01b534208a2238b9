"""Write random long additions into ./output, as the HDF5 files that net.prototxt reads.

A row of each data set is one time step, which holds one column of digits for each of 32 sums.
The least significant column comes first.
"""

from pathlib import Path

import h5py
import numpy as np

STREAMS = 32


def write(name: str, batches: int, digits: int, seed: int) -> None:
    first, second = np.random.default_rng(seed).integers(10, size=(2, batches, digits, STREAMS))
    result, carry = np.empty_like(first), 0
    for column in range(digits):
        carry, result[:, column] = np.divmod(first[:, column] + second[:, column] + carry, 10)
    cont = np.ones_like(first)
    cont[:, 0] = 0  # a new sum starts
    path = Path(f"output/{name}.h5")
    with h5py.File(path, "w") as file:
        for key, values in {"digits": 10 * first + second, "cont": cont, "label": result}.items():
            file[key] = values.reshape(-1, STREAMS).astype(np.float32)
    path.with_suffix(".txt").write_text(f"{path}\n")
    print(f"{path}: {batches * STREAMS} sums of {digits} digits")


if __name__ == "__main__":
    Path("output").mkdir(exist_ok=True)
    write("train", batches=200, digits=8, seed=1)
    write("test", batches=4, digits=40, seed=2)
