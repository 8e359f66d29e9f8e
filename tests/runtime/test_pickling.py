"""Operators of every kind pickle, copy and hash as functions do."""

import copy
import pickle
import sys
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pytest
from support.extensions import bound_add
from support.operators import ADD_ONE, add_one, assert_equal

import opsmith as om
from opsmith import library
from opsmith.graph.package_build import build_package

X = np.array([1.0, 2.0], np.float32)
SCALE = 2


def plain(x: om.Tensor, power: om.Const[int] = 1):
    return om.full(x.shape, SCALE**power, x.dtype)


def package_operator(folder, text=ADD_ONE):
    (folder / "ops").mkdir(exist_ok=True)
    rules = "@add_one.backward\ndef _(grad, x):\n    return grad\n_ = None\n"
    (folder / "ops/a.py").write_text(f"import opsmith as om\n{text}\n{rules}")
    build_package(folder / "ops", folder / "ops.opspkg", None, [])
    return om.load_package(folder / "ops.opspkg").add_one


def model(forward):
    graph = om.Graph("g", forward, [om.TensorType(om.float32, ["n"])])
    return om.InferenceSession("cpu").compile(graph)


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_an_operator_that_a_module_holds_comes_back_as_itself(module, protocol):
    for operator in add_one, *(getattr(library, name) for name in library.__all__):
        assert pickle.loads(module.dumps(operator, protocol)) is operator
    assert joblib.hash(add_one) == joblib.hash(add_one) != joblib.hash(library.add)


def test_one_that_no_module_holds_keeps_its_options_and_its_rule():
    operator = om.op(plain, name="other", strict=True)
    operator.backward(np.negative)
    same = pickle.loads(pickle.dumps(operator))
    assert (same.name, same._definition.strict, same._gradient_rule) == ("other", True, np.negative)
    assert same(X, 3).tolist() == [8, 8]


def test_every_kind_is_its_own_copy_and_runs_in_another_process(
    tmp_path, builder, script, run, monkeypatch
):
    weights = np.array([3, 4], np.float32)
    inner = model(lambda x: (x < 2) * x + weights)
    calls = [
        (om.autotune(om.op(plain), [{"power": 3}]), [X]),
        (builder("own").load().axpy, [X[None], X[None]]),
        (bound_add(), [X, X, 2]),
        (package_operator(tmp_path), [X]),
        (model(lambda x: library.sum(inner(x) ** 2 - x // x)), [X]),
    ]
    for operator, _ in calls:
        assert copy.deepcopy({operator: 1}) == {operator: 1}
    stored = tmp_path / "calls.pickle"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        stored.write_bytes(cloudpickle.dumps(calls))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    worker = f"""
        import pickle
        print([op(*args).tolist() for op, args in pickle.load(open({str(stored)!r}, "rb"))])
    """
    assert run(script(worker)) == str([operator(*args).tolist() for operator, args in calls])


def test_a_package_that_has_changed_is_refused(tmp_path, script, run):
    (tmp_path / "stored").write_bytes(pickle.dumps(package_operator(tmp_path)))
    package_operator(tmp_path, ADD_ONE.replace("+ 1", "+ 2"))
    worker = """
        import pickle
        try:
            pickle.load(open("stored", "rb"))
        except pickle.UnpicklingError as error:
            print(error)
    """
    assert run(script(worker), cwd=tmp_path).endswith("ops.opspkg has changed since")


def test_a_model_whose_global_was_rebound_is_refused(monkeypatch):
    operator = om.op(plain)
    compiled = model(lambda x: operator(x))  # noqa: PLW0108
    assert_equal(cloudpickle.loads(cloudpickle.dumps(compiled))(X), compiled(X))
    monkeypatch.setitem(globals(), "SCALE", 5)
    with pytest.raises(pickle.PicklingError, match="plain read `SCALE`, which has been rebound"):
        cloudpickle.dumps(compiled)


SCRIPT = """
from typing import NamedTuple
import cloudpickle, pickle, subprocess, sys

class Line(NamedTuple):
    slope: float
    def at(self, v):
        return self.slope * v

LINE, HALF = Line(3.0), om.float32(0.5)

def helper(v):
    return LINE.at(v) + HALF

def negated(v):
    return -v

def define(dtype):
    @om.op
    def mapped(x: om.Tensor, shift: dtype, f: om.Const[object] = helper):
        out = om.empty_like(x)
        for i in om.foreach(x.shape):
            out[i] = f(x[i]) + shift
        return out
    return mapped

inner = define(om.float32)

@om.op
def outer(x: om.Tensor):
    return inner(x, 0.1)

@outer.backward
def _(grad, x):
    return outer(grad)

old = outer

@om.op
def outer(x: om.Tensor):
    return inner(old(x), 1.0, negated)

def job(x):
    results = outer(x), old(x), old._gradient_rule(x, x), inner(x, 0, negated)
    return [result.tolist() for result in results]
"""
SEND = """
assert pickle.loads(pickle.dumps(outer)) is outer
data = cloudpickle.dumps(job)
print(job(np.ones(1)), flush=True)
if "__file__" in globals():
    open(__file__, "w").write("# Another version.")
worker = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.ones(1)))"
done = subprocess.run([sys.executable, "-c", worker], input=data, check=True)
"""
SHIFTED = 3.5 + float(np.float32(0.1))
EXPECTED = [str([[1 - SHIFTED], [SHIFTED], [1 - SHIFTED], [-1.0]])] * 2


def test_a_scripts_operators_reach_a_worker_that_lacks_the_script(tmp_path, run):
    head = "from __future__ import annotations\nimport numpy as np\nimport opsmith as om\n"
    (tmp_path / "main.py").write_text(head + SCRIPT + SEND)
    assert run([sys.executable, tmp_path / "main.py"]).splitlines() == EXPECTED


def test_a_notebooks_operators_reach_a_worker(tmp_path, run):
    cells = ["import numpy as np\nimport opsmith as om", *SCRIPT.split("\n\n"), SEND]
    shell = "from IPython import InteractiveShell as S\n" + "".join(
        f"S.instance().run_cell({cell!r})\n" for cell in cells
    )
    assert run([sys.executable, "-"], input=shell, IPYTHONDIR=tmp_path).splitlines() == EXPECTED


def test_joblib_and_dask_tell_a_redefined_operator_from_the_old_one(script, run):
    program = """
        import dask.array, joblib

        ones, lazy = dask.array.ones(2, chunks=2), []
        with joblib.Parallel(2) as parallel:
            for level in 3, 30:
                @om.op
                def filled(x: om.Tensor):
                    return om.full(x.shape, level, x.dtype)

                print(*parallel(joblib.delayed(filled)(np.ones(1)) for _ in range(2)))

        @om.op
        def filled(x: om.Tensor):
            return om.full(x.shape, 3, x.dtype)

        old = ones.map_blocks(filled)

        @om.op
        def filled(x: om.Tensor):
            return om.full(x.shape, 30, x.dtype)

        print((ones.map_blocks(filled) - old).compute(scheduler="sync"))
    """
    assert run(script(program)).splitlines() == ["[3.] [3.]", "[30.] [30.]", "[27. 27.]"]


def test_an_operator_under_another_name_is_found_by_that_name(script, run):
    program = """
        import pickle
        def plain(x: om.Tensor):
            return x
        fast = om.op(plain)
        print(pickle.loads(pickle.dumps(fast)) is fast)
    """
    assert run(script(program)) == "True"


def test_joblibs_cache_notices_an_edit(tmp_path, run):
    program = f"""import joblib, numpy as np, opsmith as om
{ADD_ONE}
print(joblib.Memory("cache", verbose=0).cache(add_one)(np.zeros(1)))
"""
    for amount in 1, 25:
        (tmp_path / "main.py").write_text(program.replace("+ 1", f"+ {amount}"))
        assert run([sys.executable, "main.py"], cwd=tmp_path) == f"[{amount}.]"


def test_a_computed_size_that_was_pickled_as_only_a_name_is_still_computed():
    size = pickle.loads(b"copsmith.runtime.tensor_type\nSymbolicSize\n(V(2*n)\nt\x81.")
    with pytest.raises(ValueError, match="needs a plain name"):
        om.Graph("g", input_types=[om.TensorType(om.float32, [size])])
