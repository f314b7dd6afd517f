"""Packed weights that released versions wrote."""

import numpy as np
import pytest
from stored_cases import PACKED, SAMPLES, run_packed


@pytest.mark.parametrize("name", PACKED)
def test_packed_weights_of_version_1_give_their_product(runner, name):
    with np.load(SAMPLES / "packed_v1.npz") as stored:
        packed = [stored[key] for key in (f"{name}/0", f"{name}/1") if key in stored]
        out, expected = run_packed(runner.prepare(PACKED[name]), packed), stored[f"{name}/out"]
    if name.endswith("plain"):
        assert np.array_equal(out, expected)
    elif name.endswith("experts"):
        assert np.linalg.norm(out - expected) <= 2**-8 * np.linalg.norm(expected)  # a rounding to BF16
    else:
        np.testing.assert_allclose(out, expected, rtol=2**-18)  # the exponential's last bits
