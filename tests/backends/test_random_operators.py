import pytest
from support import fuzz


@pytest.mark.parametrize("seed", range(120))
def test_compiled_code_matches_the_interpreter(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_DEBUG", "1")  # verifies the IR after each pass
    assert fuzz.check(seed, tmp_path) in (
        "equal",
        "IndexError",
        "ZeroDivisionError",
        "AssertionError",
        "ValueError",
    )
