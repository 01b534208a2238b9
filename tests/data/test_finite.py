"""NaN and infinities in data are traced to where they came from."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.tools.mean import encode_mean
from tests.support.cases import layer
from tests.support.data_cases import database
from tests.support.databases import datum, write_lmdb
from tests.support.mistakes import (
    CLASSIFIER,
    DATA,
    REGRESSION,
    SOLVER,
    assert_refused,
    complaints,
    hdf5,
    python,
    script,
)
from tests.support.nets import make_solver

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "an infinity")])
def test_nan_in_hdf5_is_named_with_file_and_row(value, name):
    net = hdf5(np.ones(7), np.where(np.arange(12) == 9, value, 1), options="shuffle: true")
    assert_refused(net + REGRESSION, f'1.h5: row 9 of "label" holds {name}')


def test_nan_in_records_and_means_is_named():
    pixels = np.ones((16, 2, 2, 2), "f4")
    pixels[13, 1, 1, 0] = np.nan
    write_lmdb("floats", map(datum, pixels))
    assert_refused(database("floats", "batch_size: 4") + CLASSIFIER, "record '00000013' holds NaN")
    status, said = complaints("compute_image_mean", "floats", "mean")
    assert status == 1 and "floats: record '00000013' holds NaN" in said
    Path("mean").write_bytes(encode_mean(pixels[13]))
    net = database("floats", "batch_size: 4", 'mean_file: "mean"') + CLASSIFIER
    assert_refused(net, "mean: channel 1 holds NaN")


def test_nan_in_a_scripts_arrays_is_named():
    options = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    solver = script(layer("MemoryData", "", "data label", options) + REGRESSION)
    data = np.ones((6, 1, 1, 1), "f4")
    solver.net.set_input_arrays(data, np.ones(6, "f4"))
    solver.step(1)
    data[5] = np.nan
    with pytest.raises(UserError, match="row 5 of the data given to set_input_arrays holds NaN"):
        solver.step(2)


def test_nan_from_a_python_layer_is_blamed_on_it():
    net = DATA + python("", "bad", "np.nan")
    net += REGRESSION.replace('"label"', '"bad"')
    with pytest.raises(UserError, match=r'the data of layer "bad" \(Python\) hold NaN[^;]*$'):
        make_solver(SOLVER, net).solve()


def test_nan_may_mark_missing_values_for_a_python_layer():
    net = hdf5(np.array([[1], [np.nan], [2], [3]]), tops="data gaps")
    solver = make_solver(
        SOLVER, net + python("gaps", "label", "np.nan_to_num(bottom[0].data)") + REGRESSION
    )
    solver.solve()
    assert solver.net.blobs["label"].data.ravel().tolist() == [1, 0, 2, 3]
