import hashlib

import numpy as np
import pytest

from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng


def test_bits_are_pinned_so_that_every_machine_and_numpy_agrees():
    rng = Rng("pinned")
    arrays = [rng.gaussian(dtype, (3, 50)) for dtype in Dtype]
    arrays += [rng.significands(Dtype.FP32, (9,)), rng.signs((77,)), rng.below(1000, (9,))]
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    assert digest[:16] == "e569bf60561e93be"


@pytest.mark.parametrize("dtype", list(Dtype))
def test_gaussian_values_are_standard_and_exact_in_their_dtype(dtype):
    values = Rng("test").gaussian(dtype, (200_000,))
    assert np.array_equal(dtype.info.round(values), values)
    assert abs(values.mean()) < 0.01
    assert abs(values.std() - 1) < 0.01
    assert np.abs(values).min() >= dtype.info.smallest_normal
