from importlib import import_module
from types import SimpleNamespace

import numpy as np

demo = import_module("opsmith.cli.demo")  # The package's `demo` is the command.


def test_the_demo_tells_a_wrong_result():
    close, exact = SimpleNamespace(RELATIVE_ERROR=1e-10), SimpleNamespace()
    x = np.arange(4.0)
    assert demo._verdict(close, x + 1e-12, x)[0] and demo._verdict(exact, x, x)[0]
    for example, wrong in (close, x + 1e-8), (close, x * np.nan), (exact, x + 1e-12):
        assert not demo._verdict(example, wrong, x)[0]
