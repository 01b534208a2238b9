"""Turn Fashion-MNIST's IDX files into the two LMDBs that lenet.prototxt reads.

Usage: python prepare.py [FOLDER]

FOLDER holds the four IDX files, gzipped or not. The default is the sample beside this script.
The databases go to ./output, replacing any that an earlier run left there.
"""

import sys
from pathlib import Path

import mpicaffe

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("sample")
for part, database in (("train", "output/train_lmdb"), ("t10k", "output/test_lmdb")):
    files = [f"{folder}/{part}-images-idx3-ubyte", f"{folder}/{part}-labels-idx1-ubyte"]
    if status := mpicaffe.main(["convert_mnist_data", "--overwrite", *files, database]):
        sys.exit(status)
