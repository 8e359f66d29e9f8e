"""Random operators against the interpreter: `python -m support.fuzz FIRST COUNT [DEVICE]`."""

import faulthandler
import runpy
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

from opsmith.backends.cpu import emit, foreach, memory, sweeps
from opsmith.backends.gpu import emit as gpu_emit
from opsmith.backends.gpu import launches, loops
from opsmith.frontend.statements import is_explicit
from opsmith.ir import expr, types
from opsmith.passes import split, tile
from support import gpus
from support.guarded import guarded
from support.levels import LEVELS, compiling_for
from support.random_operators import RandomOperator

# With these, tiny tensors take the paths that are meant for large ones.
AS_IF_LARGE = [
    (foreach, {"_work": lambda *_: expr.const(3e4, types.F64)}),
    (tile, {"_SIDE": 9, "_SIDE_ON_GPU": 9}),
    (
        split,
        dict.fromkeys(["_ON_CPU", "_FOR_BLOCKS", "_FOR_THREADS"], (64, 2)) | {"_WHOLE_VECTORS": 3},
    ),
    (sweeps, {"_NARROWEST": 9, "_LEAST_ROWS": 1, "_LEAST_COLUMNS": 2, "_LEAST_ELEMENTS": 1}),
    (gpu_emit, {"_FEW_ITERATIONS": 0}),
    (launches, {"_MOST_BLOCKS": 2, "_MOST_PARTIALS": 3}),
    (launches, {"MAX_PRIVATE_BYTES": 0}),
    (loops, {"_MOST_STEPS": 2}),
    (emit, {"STREAMED_BYTES": 1}),
    (memory, {"_SHORTEST_STREAM": 1}),
]


def load(case, folder, seed):
    path = Path(folder) / f"random_{seed}.py"
    path.write_text(case.source)
    return runpy.run_path(str(path))["operator"]


def assert_same_bits(got, expected):
    """Except that any NaN is as good as another."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "iub":
        np.testing.assert_array_equal(got, expected)
        return
    for part in (np.real, np.imag):
        a, b = part(got.astype(complex)), part(expected.astype(complex))
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


def check(seed, folder, device="cpu"):
    """Gives "equal", or the name of the error that both raise."""
    case = RandomOperator(seed)
    operator, arguments, outs = load(case, folder, seed), case.arguments(), case.outs()
    arguments[:3] = (guarded(tensor, at_end=seed % 3 > 0) for tensor in arguments[:3])
    outs = outs and tuple(map(guarded, outs))
    try:
        expected = operator._call(tuple(arguments), {"device": "cpu"}, interpreted=True)
    except (AssertionError, IndexError, ZeroDivisionError, ValueError) as error:
        assert type(error) is not AssertionError or is_explicit(error)
        expected = error
    with ExitStack() as patches:
        patches.enter_context(
            compiling_for(case.pick([*LEVELS.values(), *list(LEVELS.values())[2:]]))
        )
        if device != "cpu":
            patches.enter_context(gpus.calling_on(device, case.chance(0.8), case.chance(0.7)))
        for module, values in AS_IF_LARGE:
            if case.chance(0.5):
                patches.enter_context(mock.patch.multiple(module, **values))
        try:
            results = operator(*arguments, out=outs)
        except Exception as error:
            # An empty tensor can make checks of several kinds fail, and any of them may come first.
            is_alike = type(error) is type(expected) or 0 in case.shape
            if not (isinstance(expected, Exception) and is_alike):
                raise
            return type(error).__name__
    assert not isinstance(expected, Exception), f"only the interpreter raised {expected!r}"
    for got, wanted in zip(results, expected, strict=True):
        assert_same_bits(got, wanted)
    return "equal"


def main(first, count, device="cpu", check=check):
    first, count = int(first), int(count)
    faulthandler.enable()
    outcomes = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", OPSMITH_CACHE_DIR=folder),
    ):
        device = gpus.prepare(device, folder)
        for seed in range(first, first + count):
            print(f"seed {seed}", end="\r", flush=True)
            try:
                with gpus.without_complaints():
                    outcomes[check(seed, folder, device)] += 1
            except Exception:
                outcomes["FAILED"] += 1
                print(f"seed {seed} failed", traceback.format_exc(-3), sep="\n")
                for source in Path(folder).glob("random_*.py") if count == 1 else ():
                    print(source.read_text())
    print(dict(outcomes))
    return outcomes["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
