"""Teach a trained LeNet four kinds of article.

Usage: python -m mpicaffe run fine_tune.py WEIGHTS
"""

import sys
from itertools import islice

import caffe
import lmdb
import numpy as np
from caffe.proto import caffe_pb2

TOP, TROUSERS_OR_DRESS, SHOE, BAG = range(4)
KIND_OF_CLASS = [TOP, TROUSERS_OR_DRESS, TOP, TROUSERS_OR_DRESS, TOP, SHOE, TOP, SHOE, BAG, SHOE]


def read(database, count):
    with lmdb.open(database, readonly=True, lock=False) as source, source.begin() as records:
        data = [caffe_pb2.Datum.FromString(value) for _, value in islice(records.cursor(), count)]
    images = np.array([caffe.io.datum_to_array(datum) for datum in data], np.float32)
    return images / 256, np.array([KIND_OF_CLASS[datum.label] for datum in data], np.float32)


if len(sys.argv) != 2:
    sys.exit(__doc__)
solver = caffe.get_solver("solver.prototxt")
solver.net.copy_from(sys.argv[1])
solver.net.set_input_arrays(*read("output/train_lmdb", 64))
solver.test_nets[0].set_input_arrays(*read("output/test_lmdb", 400))
solver.solve()
