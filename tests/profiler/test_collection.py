"""Which launches are collected, and that the program does not notice."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.operators import add_one
from support.profiles import ADD_ONE, figures, line_with, names, text_at

import opsmith as om
from opsmith import library
from opsmith.profiler.collection import session

BASIC = "--aic-metrics=BasicInfo"
X = np.zeros(4096, np.float32)


@om.op
def bump(x: om.MutableTensor):
    for i in om.foreach(x.shape):
        x[i] += 1


def collected(tmp_path, program, **options):
    options = {"aic_metrics": "BasicInfo", "launch_count": 100, "warm_up": 1} | options
    with om.profile(output=tmp_path, **options) as profile:
        program()
    return profile


def test_results_output_and_status_are_unchanged(opsmith, script):
    program = script(ADD_ONE + "bump(x); print(input(), set(x.tolist())); raise SystemExit(7)")
    done = opsmith("profile", "--warm-up", 3, *program, input="hello\n", status=7)
    assert done.stdout == "hello {1.0}\n"
    assert names(done.launches) == ["bump"]
    for heading in (
        "Operator Basic Information:",
        "Performance Summary Report:",
        "RoofLine Summary",
    ):
        assert heading in done.stderr
    assert done.stderr.endswith(f"Profiling results saved in {done.root}\n")


def test_written_tensors_are_restored(tmp_path, portable):
    whole = np.zeros((40, 60), np.float32)
    y = np.zeros(1000, np.float32)

    def program():
        bump(whole[::2, ::-3])
        add_one(y, out=y)

    assert len(collected(tmp_path, program, aic_metrics="Default").launches) >= 2
    assert (whole[::2, ::-3] == 1).all() and whole.sum() == 400 and (y == 1).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"launch_count": 1}, "add_one"),
        ({"launch_count": 3}, "add_one bump add"),
        ({"kernel_name": "add"}, "add_one add add_one"),
        ({"kernel_name": "b|*one"}, "add_one bump add_one"),
        ({"kernel_name": "one"}, ""),
        ({"kernel_name": "add_", "launch_skip_before_match": 2}, "add_one"),
        ({"mstx": True}, "bump add"),
        ({"mstx": "on", "mstx_include": "inner|other"}, "add"),
        ({"mstx": True, "replay_mode": "range"}, "bump add"),
    ],
)
def test_filters(tmp_path, options, expected):
    def program():
        add_one(X)
        outer = om.mstx.range_start("outer", None)
        bump(X.copy())
        inner = om.mstx.range_start("inner")
        library.add(X, X, stream=om.Stream("cpu")) if "mstx" in options else library.add(X, X)
        om.mstx.range_end(outer)
        om.mstx.range_end(inner)
        add_one(X)

    assert names(collected(tmp_path, program, **options).launches) == expected.split()


def test_with_no_match_it_lists_the_operators_seen(tmp_path):
    profile = collected(tmp_path, lambda: [add_one(X), bump(X.copy())], kernel_name="conv")
    assert "starts with conv" in str(profile) and "Operators seen: add_one, bump" in str(profile)
    assert profile.path is None and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"launch_count": 5001}, "launch_count= must be a whole number from 1 to 5000"),
        ({"launch_skip_before_match": -1}, "from 0 to 1000"),
        ({"warm_up": 2.5}, "from 0 to 500"),
        ({"kernel_name": "a;b"}, "names of letters, digits and"),
        ({"aic_metrics": "l2cash"}, "did you mean L2Cache"),
        ({"aic_metrics": "Memory,pcsampling"}, "only on Ascend silicon"),
        ({"mstx_include": "a"}, "needs mstx=on"),
        ({"replay_mode": "range"}, "needs mstx=on"),
        ({"replay_mode": "range", "mstx": True, "warm_up": 0}, "from 1 to 500"),
        ({"replay_mode": "range", "mstx": True, "aic_metrics": "Source"}, "the metric Source"),
        ({"replay_mode": "application"}, "cannot run the program again"),
        ({"output": "x" * 201}, "200 characters"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        om.profile(**options)


def test_bad_commands(opsmith, tmp_path):
    for words, message in [
        (["--custom-input=a.json", "true"], "only on Ascend silicon"),
        (["--launch-cont=2", "true"], "did you mean --launch-count"),
        (["--config=a.json", "true"], "exactly one"),
        (["./absent"], "cannot run ./absent"),
    ]:
        assert message in opsmith("profile", *words, status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_failed_launch_raises_as_ever(tmp_path):
    profile = om.profile(output=tmp_path, launch_count=2, aic_metrics="BasicInfo")
    with pytest.raises(IndexError), profile:
        add_one(X)
        library.take(X, np.array([5000]), 0)
    assert names(profile.launches) == ["add_one"] and "left out: take" in str(profile)


def test_threads_and_streams(tmp_path):
    tensors = [np.zeros(1 << 17, np.float32) for _ in range(3)]
    queued = om.tensor(X)

    def program():
        threads = [threading.Thread(target=bump, args=[x]) for x in tensors]
        bump(queued, stream=om.Stream("cpu"))
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()

    launches = collected(tmp_path, program, aic_metrics="Default").launches
    assert sorted(figures(launch)["operations"] for launch in launches) == [4096, *[1 << 17] * 3]
    assert all((x == 1).all() for x in [*tensors, queued.numpy()])


def test_a_fused_group_keeps_each_operators_lines(profiled):
    kind = om.TensorType(om.float32, [4096])
    graph = om.Graph("g", forward=lambda x: library.gelu(add_one(x)), input_types=[kind])
    launch = profiled(om.InferenceSession(device="cpu").compile(graph), X)
    assert names([launch]) == ["add_one+gelu"] and figures(launch)["bytes_written"] == X.nbytes
    assert line_with(launch, "x[i] + 1")["operations"] == X.size


def test_cpp_is_sampled_by_line(profiled, tmp_path):
    (source := tmp_path / "slow.cpp").write_text("""
        #include <opsmith/extension.h>
        static inline float churn(float v) {
          for (int k = 0; k < 40; ++k) v = 1 / (v + k);  // hot
          return v;
        }
        void chain(opsmith::Tensor x) {
          opsmith::Runner({x}, {x}).launch([=] {
            float *p = x.mutable_data<float>();
            for (int64_t i = 1; i < x.size(); ++i) p[i] += churn(p[i - 1]);
          });
        }
        OPSMITH_MODULE(m) { m.def("chain", chain); }
    """)
    chain, (x, expected) = om.CustomOpBuilder("slow", source).load().chain, np.ones((2, 999), "f")
    launch = profiled(chain, x)
    chain(expected)
    assert (x == expected).all() and launch["operator"]["kind"] == "C++"
    assert text_at(launch["lines"]["rows"][0]["code"]).endswith("// hot")
    assert [finding["cause"] for finding in launch["findings"]] == ["scalar code"]


def test_an_aclnn_operator_is_one_launch_with_its_kernels_counts(profiled):
    add = om.aclnn.bind(
        "aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor *self, const aclTensor *other, "
        "const aclScalar *alpha, aclTensor *out, uint64_t *size, aclOpExecutor **executor);",
        outputs={"out": lambda self, **_: self},
    )
    launch = profiled(add, X, X, 2.0)
    assert (launch["operator"]["name"], launch["operator"]["kind"]) == ("aclnnAdd", "aclnn")
    assert figures(launch)["bytes_written"] == X.nbytes


def test_past_its_limit_the_cache_model_samples_and_says_so(profiled, monkeypatch):
    x = np.ones(3 << 20, np.float32)
    exact = profiled(add_one, x)
    for module in session, sys.modules["opsmith.profiler.analysis.launch"]:
        monkeypatch.setattr(module, "MOST_ACCESSES", 1 << 17)
    sampled = profiled(add_one, x)
    # The notes about a busy machine depend on how long it took.
    exact_notes, sampled_notes = (
        [note for note in launch["notes"] if "machine was" not in note]
        for launch in (exact, sampled)
    )
    assert exact_notes == [] and "sampled 131,072 of" in sampled_notes[0]
    assert figures(sampled)["bytes_read"] == x.nbytes
    assert figures(sampled)["l1_misses"] == pytest.approx(figures(exact)["l1_misses"], rel=0.02)
    assert figures(exact)["l1_misses"] == pytest.approx(2 * x.nbytes / 64, rel=0.02)


def test_the_kernels_counters_are_read_where_it_offers_them(profiled):
    found = profiled(add_one, X)["figures"]
    for name in ("cycles", "hardware_instructions", "page_faults"):
        assert found[name]["origin"] == (
            "unavailable" if found[name]["value"] is None else "measured"
        )
    assert found["hardware_instructions"]["value"] != 0


def test_children_and_ranks_get_a_folder_for_each_device(opsmith, script):
    child = " ".join(script(ADD_ONE + "add_one(x); bump(x); add_one(x); bump(x)"))
    line = f"LOCAL_RANK=0 {child} & LOCAL_RANK=1 {child}; wait"
    root = opsmith("profile", BASIC, "--launch-count=3", "--output=a/b", "sh", "-c", line).root
    assert re.fullmatch(r"a/b/OPPROF_\d{14}_[A-Z]{16}", "/".join(root.parts[-3:]))
    found = sorted(str(path.parent.relative_to(root)) for path in root.rglob("profile.json"))
    assert found == [f"device{k}/{n}" for k in (0, 1) for n in ("add_one/0", "add_one/1", "bump/0")]


def test_application_replay_repeats_the_program_and_no_launch(opsmith, script, tmp_path):
    program = script(ADD_ONE + "bump(x); print(x.max()); open('runs', 'a').write('.')")
    done = opsmith("profile", "--replay-mode=application", f"--application={' '.join(program)}")
    assert done.stdout == "1.0\n" and (tmp_path / "runs").read_text() == "...."
    counted = figures(done.launches[0])
    assert (counted["runs"], counted["operations"]) == (1, 4096)
    assert counted["machine_operations"] in (4096, 4096 + 16)  # A first vector may align the rest.


def test_kill(opsmith, script):
    program = script(ADD_ONE + "add_one(x); bump(x); print('too far', flush=True)")
    done = opsmith(
        "profile",
        BASIC,
        "--kill=ON",
        "--launch-count=2",
        "sh",
        "-c",
        " ".join(program) + "; echo on",
    )
    assert done.stdout == "" and names(done.launches) == ["add_one", "bump"]


def test_a_crash_keeps_what_was_collected(opsmith, script):
    program = script(ADD_ONE + "import os; add_one(x); os.kill(os.getpid(), 11)")
    done = opsmith("profile", "--launch-count=2", *program, status=-signal.SIGSEGV)
    assert figures(done.launches[0])["operations"] == 4096


def test_report_finishes_what_a_crash_left_in_process(opsmith, script, tmp_path):
    text = "import os\nwith om.profile():\n    add_one(x)\n    os._exit(0)"
    subprocess.run(script(ADD_ONE + text), cwd=tmp_path, check=True)
    (root,) = tmp_path.glob("OPPROF_*")
    assert "Op Name: add_one" in opsmith("report", root).stdout
    assert json.loads((root / "profile.json").read_text())["figures"]["operations"]["value"] == 4096


@pytest.mark.parametrize("presses", [1, 2])
def test_one_ctrl_c_keeps_the_results_and_two_drop_them(script, tmp_path, presses):
    waiting = f"""
import signal, time
if {presses} == 2:
    signal.signal(signal.SIGINT, lambda *_: print("again", flush=True))
add_one(x)
print("running", flush=True)
time.sleep(1000)"""
    command = [sys.executable, "-m", "opsmith", "profile", BASIC, *script(ADD_ONE + waiting)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        if presses == 2:
            # Two signals may merge. The profiler has seen the first once it has passed that on.
            assert [process.stdout.readline() for _ in range(2)] == [b"again\n"] * 2
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert (
        len(list(tmp_path.glob("OPPROF_*/OpBasicInfo.csv")))
        == len(list(tmp_path.glob("OPPROF_*")))
        == 2 - presses
    )


def test_ranges_and_nesting_are_checked(tmp_path):
    with pytest.raises(ValueError, match="no open range"):
        om.mstx.range_end(10**9)
    with om.profile(output=tmp_path) as profile:
        with pytest.raises(RuntimeError, match="already being profiled"), om.profile():
            pass
        with pytest.raises(RuntimeError, match="has ended"):
            _ = profile.launches


def test_report_leaves_a_collection_that_goes_on_alone(opsmith, tmp_path):
    with om.profile(output=tmp_path, aic_metrics="BasicInfo") as profile:
        library.relu(np.ones(4))
        refused = opsmith("report", *tmp_path.glob("OPPROF_*"), status=1)
    assert "still being collected" in refused.stderr and len(profile.launches) == 1


def test_the_trials_of_autotune_are_not_collected(tmp_path):
    tuned = om.autotune(library.gelu, [{"approximate": False}, {"approximate": True}])
    with om.profile(output=tmp_path, aic_metrics="BasicInfo", launch_count=9) as profile:
        tuned(np.ones(100, np.float32))
    assert len(profile.launches) == 1
