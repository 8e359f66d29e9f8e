"""A program without Python: under the profiler, and under Cachegrind as the model's reference."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.levels import HOST
from support.profiles import figures, text_at

from opsmith.profiler.machine import host_caches

HERE = Path(__file__).parent
NAMES = ["streaming", "strided", "blocked"]
SHAPE = 1200, 1008


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    level = min(HOST.name, "x86-64-v3")  # Valgrind has no AVX-512
    calls = [f"{name}(float32[:, :])" for name in NAMES] + ["filled()"]
    export = ["export", HERE / "patterns.py", *calls, "--name=ops", "--shared", f"--cpu={level}"]
    subprocess.run([sys.executable, "-m", "opsmith", *export, "-o", folder], check=True)
    linking = ["-L.", "-lops", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["gcc", "-O1", "-I.", HERE / "launches.c", *linking], cwd=folder, check=True)
    return folder


def case_for(folder, name, path):
    tensor = {"param_type": "input", "type": "float32", "shape": SHAPE, "data_path": "null"}
    case = {"kernel_name": name, "kernel_path": str(path), "test_cases": [{"param_desc": [tensor]}]}
    (folder / "case.json").write_text(json.dumps(case))
    return "--config=case.json"


def test_a_native_program_is_profiled_by_line(exported, opsmith):
    done = opsmith("profile", "--launch-count=2", exported / "a.out", 0, 256, 256, 3)
    assert done.stdout == "3 20.0855\n"  # the updates were undone before each replay
    assert [launch["operator"]["kind"] for launch in done.launches] == ["exported"] * 2
    launch = done.launches[0]
    assert text_at(launch["lines"]["rows"][0]["code"]) == "out[i] = om.exp(x[i])"
    assert [tensor["role"] for tensor in launch["operator"]["tensors"]] == ["updated", "output"]
    assert launch["figures"]["operations"] | {"label": ""} == {
        "value": None, "unit": "", "origin": "unavailable", "label": ""
    }  # fmt: skip


def test_a_case_may_name_an_exported_library(exported, opsmith, tmp_path):
    (launch,) = opsmith("profile", case_for(tmp_path, "blocked", exported / "libops.so")).launches
    assert launch["operator"]["tensors"][-1]["shape"] == list(SHAPE[::-1])
    absent = opsmith("profile", case_for(tmp_path, "abort", exported / "libops.so"), status=1)
    assert "exports no operator ops_abort" in absent.stderr


def test_an_exported_operators_scalars(exported, opsmith, tmp_path):
    scalars = [{"param_type": "input", "type": t, "value": 70} for t in ("int64", "float64")]
    case = {"kernel_name": "filled", "kernel_path": str(exported / "libops.so")}
    (tmp_path / "c.json").write_text(json.dumps(case | {"test_cases": [{"param_desc": scalars}]}))
    (launch,) = opsmith("profile", "--aic-metrics=BasicInfo", "--config=c.json").launches
    assert launch["operator"]["tensors"][0]["shape"] == [70]


@pytest.mark.needs("llvm-mca")
def test_the_simulator_refuses_it_and_lets_it_run(exported, opsmith):
    done = opsmith("simulate", "--soc-version=zen3", exported / "a.out", 0, 256, 256, 3, status=1)
    assert done.stdout == "3 20.0855\n" and "exported" in done.stderr


@pytest.mark.needs("valgrind")
@pytest.mark.parametrize("name", NAMES)
def test_modelled_misses_agree_with_cachegrind(exported, opsmith, tmp_path, run, name):
    caches = host_caches()
    shapes = [
        f"--{title}={caches.size(k)},{caches.levels[k][1]},{caches.line_bytes}"
        for k, title in enumerate(["D1", "LL"])
    ]

    def misses(launches):
        tool = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=misses"]
        program = [exported / "a.out", *map(str, [NAMES.index(name), *SHAPE, launches])]
        run([*tool, *shapes, *program], cwd=tmp_path, OPSMITH_NUM_THREADS=1)
        text = (tmp_path / "misses").read_text()
        events, totals = (
            re.search(f"(?m)^{key}: (.*)", text)[1].split() for key in ("events", "summary")
        )
        counts = dict(zip(events, map(int, totals), strict=True))
        return counts["D1mr"] + counts["D1mw"], counts["DLmr"] + counts["DLmw"]

    second_launch = [b - a for a, b in zip(misses(1), misses(2), strict=True)]
    (launch,) = opsmith("profile", case_for(tmp_path, name, HERE / "patterns.py")).launches
    modelled = [figures(launch)["l1_misses"], figures(launch)["l2_misses"]]
    assert modelled == pytest.approx(second_launch, rel=0.1)
