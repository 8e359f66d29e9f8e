import json
import platform
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import faulty
from support.profiles import figures, text_at

import opsmith as om
from opsmith import _native, library
from opsmith.profiler.analysis import advice, bounds, budget
from opsmith.profiler.analysis import launch as analysis
from opsmith.profiler.analysis.causes import MOVING, Blame
from opsmith.profiler.analysis.glossary import rows_of
from opsmith.profiler.collection import trials
from opsmith.profiler.console import launch_summary
from opsmith.profiler.roofs import Roofs

EXAMPLES = Path(__file__).parents[2] / "examples"
MANDELBROT = runpy.run_path(str(EXAMPLES / "mandelbrot.py"))["mandelbrot"]
CALLS = faulty.calls()
X = np.random.default_rng(0).random((256, 1024), np.float32)


@pytest.fixture(autouse=True)
def as_if_quiet(monkeypatch):
    """Only the model shares the time out, so a busy machine changes no finding. Errors raise."""
    monkeypatch.setattr(analysis, "settings", SimpleNamespace(debug_level=lambda: 1))
    monkeypatch.setattr(trials, "_SECONDS", 60)
    monkeypatch.setattr(trials, "_SECONDS_IN_ALL", 60)
    monkeypatch.setattr(budget, "_ROUGHNESS", 1e9)
    monkeypatch.setattr(budget, "_SLOW_MEMORY", 1e9)


@pytest.mark.parametrize("cause", CALLS)
def test_a_planted_fault_is_named_with_its_line(profiled, cause):
    if cause == "uneven threads" and _native.configured_threads() < 2:
        pytest.skip("this machine has one CPU")
    launch = profiled(*CALLS[cause])
    blamed = {finding["cause"]: text_at(finding["code"]) for finding in launch["findings"]}
    assert blamed[cause].endswith(f"# {cause}")
    losses = [finding["time_lost"] for finding in launch["findings"]]
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize(
    "call",
    [
        (library.add, X, X),
        (library.gelu, X),
        (library.softmax, X),
        (library.rms_norm, X, X[0]),
        (MANDELBROT, 720, 1280, -2.0, -1.2, 0.0023, 0.0033, 100),
    ],
    ids=lambda call: call[0].name,
)
def test_nothing_is_blamed_in_a_well_tuned_operator(profiled, call):
    launch = profiled(*call)
    assert [finding for finding in launch["findings"] if not finding["gain"]] == []
    assert launch["bound"]["resource"] in [row["resource"] for row in launch["resources"]["rows"]]


def tried(launch):
    return {row["kind"]: row for row in rows_of(launch, "trials")}


def test_the_causes_of_a_line_add_up_to_its_time(profiled):
    launch = profiled(*CALLS["gather"])
    duration, hottest = figures(launch)["duration"], launch["lines"]["rows"][0]
    own = [row["time_taken"] for row in rows_of(launch, "causes") if row["code"] == hottest["code"]]
    assert 100 * sum(own) / duration == pytest.approx(hottest["share"], abs=2)


def test_all_the_accesses_of_a_tensor_count_as_using_its_lines(profiled):
    @om.op
    def three_of_seven(x: om.Tensor):
        out = om.empty(x.shape[0], x.dtype)
        for i in om.foreach(out.size):
            out[i] = x[i, 0] + x[i, 1] + x[i, 2]
        return out

    found = profiled(three_of_seven, np.ones((1 << 17, 7), np.float32))["findings"]
    (text,) = (finding["text"] for finding in found if finding["cause"] == "strided access")
    assert "uses 43% of the cache lines" in text


def test_remedies_are_tried_and_leave_the_tensors_alone(profiled):
    @om.op
    def count_up(x: om.MutableTensor, steps: int):
        for c in range(x.shape[1]):
            for r in om.foreach(x.shape[0]):
                x[r, c] += steps
            assert x[0, c] >= 0

    x = np.zeros((512, 1024))
    launch = profiled(count_up, x[:, ::2], 3)
    assert {"contiguous", "transposed"} <= tried(launch).keys()
    assert all(row["gain"] > 0 for row in tried(launch).values())
    np.testing.assert_array_equal(x, np.tile([3, 0], (512, 512)))


def test_no_trial_changes_the_values_of_an_unchecked_operator(profiled):
    @om.op(checked=False)
    def count(x: om.Tensor, counts: om.MutableTensor):
        for i in range(x.size):
            counts[om.int64(x[i] * counts.size)] += 1

    @om.op
    def outer(x: om.Tensor, counts: om.MutableTensor):
        count(x, counts)

    counts = np.zeros((2, 100), np.int32)
    assert "narrow" not in tried(profiled(outer, np.full(100_000, 1 - 1e-9), counts[0]))
    assert counts.sum(1).tolist() == [100_000, 0]


def test_a_derivative_of_numpy_code_is_blamed_at_the_users_line(profiled, monkeypatch):
    # Writing the gradient takes most of the time, so the stride's share depends on the machine.
    monkeypatch.setattr(advice, "_WORTH_SAYING", 0)

    @om.jit
    def energy(x):
        speeds = x[:, 0] * x[:, 0]
        return np.sum(np.tanh(speeds))

    launch = profiled(om.grad(energy), np.ones((1 << 15, 48), np.float32))
    (code,) = (own["code"] for own in launch["findings"] if own["cause"] == "strided access")
    assert text_at(code) == "speeds = x[:, 0] * x[:, 0]"


def test_a_result_may_take_an_arguments_name(profiled):
    @om.jit
    def row_sums(x):
        x = np.sum(x * x, axis=1)
        return x

    causes = {row["cause"] for row in rows_of(profiled(row_sums, X), "causes")}
    assert "moving data" in causes and "refetched data" not in causes


def test_a_trial_that_would_never_end_is_dropped(profiled):
    @om.op
    def creep(x: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.size):
            value = x[i]
            while value <= x[i]:
                value += 1e-10
            out[i] = value
        return out

    assert "narrow" not in tried(profiled(creep, np.ones(1 << 18)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is slow on subnormals")
def test_subnormals_are_flushed_only_in_their_trial(profiled):
    tiny, out = np.full(1 << 19, 1e-40, np.float32), np.empty(1 << 19, np.float32)
    assert "flush" in tried(profiled(library.add, tiny, tiny, out=out))
    assert (out == 2 * tiny).all() and library.add(tiny, tiny).all()
    assert "flush" not in tried(profiled(library.add, tiny + 1, tiny + 1))


@pytest.mark.parametrize(
    ("after", "is_given"), [([50, 50, 50], True), ([99, 99, 99], False), ([10, 100, 100], False)]
)
def test_only_a_remedy_that_helps_is_given(profiled, monkeypatch, after, is_given):
    label = json.dumps({"kind": "static", "subjects": ["base"], "axis": None})
    record, real = (
        {"trials": [{"label": label, "before": [100] * 3, "after": after}]},
        analysis.trials_of,
    )
    monkeypatch.setattr(analysis, "trials_of", lambda _: real(record))
    said = "\n".join(launch_summary(profiled(*CALLS["integer division"])))
    assert ("Tried, and 2.0 times as fast: Pass base through om.static." in said) == is_given
    assert ("om.static" in said) == is_given


def roofs_at(duration):
    """A launch that needs 10 us of L3, and 1 us of arithmetic."""
    rates = {"operations": 1e9, "l3_read": 1e9, "l3_copy": 1e9}
    known = {
        "duration": duration,
        "operations": 1000,
        "l3_bytes_read": 10_000,
        "l3_bytes_written": 0,
    }
    rows = bounds.resources(known, Roofs("", rates, rates), 1)
    return {row["resource"]: row["roof_share"] for row in rows}, bounds.verdict(
        rows, known, {Blame(MOVING, ("", 1)): 10}
    )


def test_no_fault_is_claimed_only_near_a_roof():
    assert roofs_at(11)[1]["next_step"].startswith("No fault found.")
    assert roofs_at(490)[1]["next_step"].startswith("The cause was not found. It takes 49.0 times")


def test_no_share_of_a_roof_is_above_the_whole():
    assert roofs_at(9)[0]["L3"] == 100
    assert roofs_at(5)[0] == {"arithmetic": 20, "L3": None}


def test_arithmetic_is_the_useful_work(profiled, monkeypatch):
    monkeypatch.setattr(bounds, "_REFUTED", 1e9)  # The roofs may be those of a busy machine.
    launch = profiled(*CALLS["divergent lanes"])
    rows = {row["resource"]: row for row in rows_of(launch, "resources")}
    achieved = 1e6 * figures(launch)["operations"] / figures(launch)["duration"]
    assert rows["arithmetic"]["roof_share"] == pytest.approx(
        100 * achieved / rows["arithmetic"]["rate"], 1e-4
    )
    assert figures(launch)["vector_time"] > 3 * rows["arithmetic"]["least_time"]


def test_padding_cures_the_conflicts(profiled):
    padded = np.ones((64, 33, 1024 + 16), np.float32)
    launch = profiled(faulty.down_the_columns, padded)
    assert "cache-set conflicts" not in [finding["cause"] for finding in launch["findings"]]
    assert figures(launch)["conflicts"] < 0.05 * figures(launch)["lines_touched"]


def test_a_costly_line_in_a_helper_ranks_first(profiled):
    hottest = profiled(*CALLS["costly line"])["lines"]["rows"][0]
    assert text_at(hottest["code"]).endswith("# costly line")
    assert hottest["function"] == "falloff" and hottest["share"] > 50
    assert [text_at(code) for code in hottest["callers"]] == ["out[i] = x[i] * falloff(x[i])"]


@pytest.mark.gpu
def test_an_uncoalesced_access(profiled, device):
    x = om.tensor(np.ones(9 << 17, np.float32), device=device)
    (finding,) = profiled(faulty.every_ninth, x, 9)["findings"]
    assert finding["cause"] == "uncoalesced access"
    assert text_at(finding["code"]).endswith("# strided access")
