import os
import subprocess

import numpy as np
import pytest
from support.operators import ADD_ONE

import opsmith as om
from opsmith.backends.cpu.target import TARGETS
from opsmith.compiler import cache, driver
from opsmith.frontend.specialise import specialise

REPORT = "import sys\nprint(add_one(np.ones(2)), 'llvmlite' in sys.modules)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "my ops é"))
    return tmp_path / "my ops é"


def test_a_warm_start_does_not_import_llvmlite(script, run):
    program = script(ADD_ONE + REPORT)
    assert [run(program), run(program)] == ["[2. 2.] True", "[2. 2.] False"]


def test_editing_a_helper_or_a_constant_gives_the_new_result(script, run, tmp_path):
    program = script(
        "import helpers\n" + ADD_ONE.replace("x[i] + 1", "helpers.change(x[i])") + REPORT
    )
    for step, sign, expected in [(1, "+", "2."), (5, "+", "6."), (5, "*", "5.")]:
        (tmp_path / "helpers.py").write_text(
            f"STEP = {step}\ndef change(v):\n    return v {sign} STEP\n"
        )
        assert run(program, PYTHONDONTWRITEBYTECODE=1) == f"[{expected} {expected}] True"


def test_another_cpu_or_version_is_a_miss(monkeypatch):
    @om.op
    def zero():
        return om.zeros(1, om.int8)

    program = specialise(zero._definition, driver.host_processor(), []).program
    keys = {driver.cache_key(program, target) for target in TARGETS.values()}
    monkeypatch.setattr(driver, "_compiler_digest", lambda: b"another version")
    keys.add(driver.cache_key(program, TARGETS["x86-64"]))
    assert len(keys) == len(TARGETS) + 1


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-9], lambda d: b"", lambda d: d[:-40] + b"\xcc" * 40]
)
def test_a_damaged_entry_is_compiled_again(script, run, damage):
    program = script(ADD_ONE + REPORT)
    run(program)
    (entry,) = cache.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(program), run(program)] == ["[2. 2.] True", "[2. 2.] False"]


def test_a_folder_that_cannot_be_written_or_is_full(script, run, folder):
    assert run(script(ADD_ONE + REPORT), OPSMITH_CACHE_DIR="/proc/opsmith") == "[2. 2.] True"
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert run(script(full + ADD_ONE + REPORT), PYTHONDONTWRITEBYTECODE=1) == "[2. 2.] True"
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_eight_processes_fill_one_empty_cache(script):
    program = script(ADD_ONE + REPORT)
    processes = [subprocess.Popen(program, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0][:7] for process in processes] == ["[2. 2.]"] * 8
    assert len(cache.entries()) == 1


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 16 * 3500)
    keys = [f"{number:064x}" for number in range(5)]
    for key in keys:
        cache.write(key, bytes(1000))
        for path in cache.entries():
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.read(keys[0])
    assert [cache.read(key) is not None for key in keys] == [True, False, False, True, True]


def test_debug_reports_each_compilation(monkeypatch, capsys):
    @om.op
    def ones(x: om.Tensor):
        return om.full_like(x, 1)

    monkeypatch.setenv("OPSMITH_DEBUG", "2")
    ones(np.ones(1))
    report = capsys.readouterr().err
    assert "opsmith: ones compiled in" in report and "foreach" in report
