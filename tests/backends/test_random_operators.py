import numpy as np
import pytest
from support import fuzz
from support.fuzzing import against_python, misbehaving, plain, workers


@pytest.mark.parametrize("first", range(0, 50, 5))
@pytest.mark.sampled(4)
def test_compiled_code_matches_the_interpreter(first, tmp_path, monkeypatch, device, portable):
    monkeypatch.setenv("OPSMITH_DEBUG", "1")  # verifies the IR after each pass
    outcomes = [fuzz.check(seed, tmp_path, device) for seed in range(first, first + 5)]
    assert outcomes.count("equal") >= 2  # in the others, both raised the same error


@pytest.mark.parametrize("first", range(0, 160, 10))
@pytest.mark.sampled(2)
def test_compiled_code_matches_plain_python(first, tmp_path, monkeypatch, device, portable):
    monkeypatch.setenv("OPSMITH_DEBUG", "1")
    outcomes = [against_python.check(seed, tmp_path, device) for seed in range(first, first + 10)]
    assert outcomes.count("as Python") >= 7  # in the others, both raised ValueError


def test_reductions_whose_stack_probe_once_overwrote_a_live_register():
    """These crashed or gave wrong answers. A change to the generator needs new seeds here."""
    seeds = [14, 333, 638, 847]
    found = list(workers.reports(against_python.check, seeds))
    assert [report for report in found if report.outcome != "as Python"] == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bound_on_a_sum_admits_other_orders_but_no_lost_term(dtype):
    x = np.random.default_rng(0).uniform(0.5, 2, 400).astype(dtype)
    expected = plain.sum(plain.tensor(x))
    assert expected.admits(float(x.sum()))
    assert expected.admits(float(x.reshape(25, 16).sum(0).sum()))
    assert not expected.admits(float(np.delete(x, x.argmin()).sum()))
    assert not expected.admits(float(x.sum()) * (1 + 50 * float(np.finfo(dtype).eps)))
    assert not expected.admits(np.nan)


def test_a_crash_or_a_hang_is_reported_with_its_seed():
    crashed, failed, equal, hung = workers.reports(misbehaving.check, range(4), seconds=5)
    assert crashed[:3] == (0, "CRASHED", "SIGKILL")
    assert failed[:2] == (1, "FAILED") and "a wrong answer" in failed.details
    assert equal[:2] == (2, "equal")
    assert hung[:2] == (3, "HUNG")
