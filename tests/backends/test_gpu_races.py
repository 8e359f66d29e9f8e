"""Generated kernels under Oclgrind. A test fails if that logs a race or a bad access."""

import numpy as np
import pytest
from support import fuzz, gpus
from support.records import RECORDS, realised

import opsmith as om
from opsmith import library

pytestmark = [pytest.mark.gpu("oclgrind"), pytest.mark.usefixtures("portable")]


def test_a_race_would_be_seen():
    @om.op
    def collide(x: om.Tensor):
        out = om.empty(1, x.dtype)
        for i in om.foreach(x.size):
            out[0] = x[i]
        return out

    with pytest.raises(AssertionError, match="data race"), gpus.without_complaints():
        with pytest.warns(om.RaceWarning):
            collide(np.arange(64))


@pytest.mark.parametrize("name", RECORDS)
def test_the_library(name):
    record = RECORDS[name]
    arguments = realised(list(record.samples[0]), om.float32, np.random.default_rng(0))
    results = getattr(library, name)(*arguments), record.reference(*arguments)
    for got, expected in zip(*(r if isinstance(r, tuple) else [r] for r in results), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", [1, 5, 7])  # quick ones; support/fuzz.py runs any
def test_random_operators(seed, tmp_path, device):
    assert fuzz.check(seed, tmp_path, device)
