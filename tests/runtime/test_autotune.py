import numpy as np
import pytest

import opsmith as om
from opsmith.runtime import autotune, timing


@om.op
def accumulate(
    total: om.MutableTensor, x: om.Tensor, block: om.Const[int], sign: om.Const[int] = 1
):
    assert x.size % block == 0, "the block must divide the size"
    assert total[0] == 0, "every trial must see the caller's values"
    out = om.empty_like(x)
    for start, k in om.foreach((range(0, x.size, block), block)):
        total[start + k] += sign * x[start + k]
        out[start + k] = block
    return out


CONFIGS = [{"block": block} for block in (3, 2, 4, 8)]


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Runs each trial twice, calls the second one that works the fastest, and counts them."""
    counts = []

    def alternate(rivals, *_, **__):
        counts.append(len([(rival(), rival()) for rival in rivals]))
        return [timing.Timing(1 if k == 1 else 2, 0) for k in range(len(rivals))]

    monkeypatch.setattr(autotune, "alternate", alternate)
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    return counts


def test_the_fastest_wins_and_trials_never_touch_the_callers_tensors(trials):
    tuned, total, out = om.autotune(accumulate, CONFIGS), np.zeros(16), np.zeros(16)
    assert tuned.best(total, np.ones(16), out=out) == {"block": 4}
    assert not total.any() and not out.any() and trials == [3]
    assert tuned(total, np.ones(16), out=out) is out
    assert set(total) == {1} and set(out) == {4} and trials == [3]


def test_each_class_of_shapes_is_tuned_once_and_remembered_on_disk(trials):
    def call(size, dtype=float, **keywords):
        return om.autotune(accumulate, CONFIGS)(
            np.zeros(size, dtype), np.ones(size, dtype), **keywords
        )[0]

    assert [call(16), call(16), call(20)] == [4, 4, 4] and len(trials) == 1
    assert [call(48), call(16, np.float32), call(16, sign=-1)] == [2, 4, 4] and len(trials) == 4


def test_a_choice_that_refuses_another_shape_of_its_class_is_not_used_for_it(trials):
    tuned = om.autotune(accumulate, CONFIGS)
    assert [tuned(np.zeros(size), np.ones(size))[0] for size in (16, 21, 18, 16)] == [4, 3, 2, 4]


def test_real_timing_and_the_interpreter_give_right_answers(monkeypatch):
    for setting in "01":
        monkeypatch.setenv("OPSMITH_INTERPRET", setting)
        total = np.zeros(8)
        assert om.autotune(accumulate, CONFIGS)(total, np.ones(8))[0] in (2, 4, 8) and set(
            total
        ) == {1}


def test_bad_input(trials):
    for configs, error, message in [
        ([], TypeError, "a list of dicts"),
        ({"block": [1, 2]}, TypeError, "a list of dicts"),
        ([{"x": 1}], ValueError, "'x' is not one of accumulate's om.Const parameters"),
        ([{"block": 1}, {"sign": 1}], ValueError, "set different parameters"),
    ]:
        with pytest.raises(error, match=message):
            om.autotune(accumulate, configs)
    tuned = om.autotune(accumulate, CONFIGS)
    with pytest.raises(TypeError, match="`block` is tuned"):
        tuned(np.zeros(8), np.ones(8), 2)
    with pytest.raises(AssertionError, match="must divide"):
        tuned(np.zeros(7), np.ones(7))


def test_a_remembered_choice_gives_way_when_a_float_refuses_it(trials):
    @om.op
    def bounded(value: float, limit: om.Const[int]):
        assert value < limit
        return om.full((), limit, om.int32)

    tuned = om.autotune(bounded, [{"limit": 100}, {"limit": 1}])
    assert [tuned(0.5), tuned(50.0), tuned.best(50.0)["limit"], tuned(0.5)] == [1, 100, 100, 1]
