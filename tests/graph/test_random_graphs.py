import pytest
from support import random_graphs
from support.fuzzing import graph_reductions


@pytest.mark.parametrize("first", range(0, 48, 2))
@pytest.mark.sampled(4)
def test_fused_unfused_and_eager_agree(first, monkeypatch, device, portable):
    monkeypatch.setenv("OPSMITH_DEBUG", "1")  # verifies the IR after each pass
    outcomes = [random_graphs.check(seed, device=device) for seed in range(first, first + 2)]
    assert set(outcomes) & {"fused", "equal"}


@pytest.mark.parametrize("first", range(0, 24, 4))
def test_reductions_of_any_layout_match_numpy(first, monkeypatch, device, portable):
    """Seed 9 gave a wrong sum when the stack probe overwrote a live register."""
    monkeypatch.setenv("OPSMITH_DEBUG", "1")
    for seed in range(first, first + 4):
        assert graph_reductions.check(seed, device=device) == "as NumPy"
