"""The rules that keep benchmarks/ fair. Nothing here depends on a measured time."""

import importlib
import mmap
import os
import platform
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from opsmith.runtime.timing import Sample, take_sample

ROOT = Path(__file__).parents[2]
SLOW_BLAS = {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_L2_SIZE": "512"}


@pytest.fixture
def load(monkeypatch):
    """Imports a module of benchmarks/, and keeps this process's environment as it was."""
    monkeypatch.syspath_prepend(ROOT)
    with mock.patch.dict(os.environ):
        yield lambda name: importlib.import_module(f"benchmarks.{name}")


def python(*args, settings):
    command = [sys.executable, *args]
    return subprocess.run(
        command, cwd=ROOT, env=settings, capture_output=True, text=True, check=False
    )


def test_blas_settings_are_cleared_for_child_processes_too():
    program = "import benchmarks, os; os.system('env')"
    printed = python("-c", program, settings=os.environ | SLOW_BLAS).stdout
    names = {line.partition("=")[0] for line in printed.splitlines()}
    assert "PATH" in names and not names & SLOW_BLAS.keys()


def test_timing_is_refused_if_blas_loaded_first():
    program = "import numpy; from benchmarks.comparison import timed; timed(int)"
    done = python("-c", program, settings=os.environ | SLOW_BLAS)
    assert "NumPy was loaded with OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE" in done.stderr


def test_no_side_inherits_a_thread_limit(load):
    inherited = {"OMP_NUM_THREADS": "1", "OPSMITH_NUM_THREADS": "9", "HOME": "/home", **SLOW_BLAS}
    assert load("environment").for_tables(inherited, warm=False) == {"HOME": "/home"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
@pytest.mark.parametrize("warm", [False, True])
def test_large_temporaries_fault_only_with_the_usual_malloc(load, warm):
    program = (
        "import numpy as np; from opsmith.runtime.timing import take_sample\n"
        "print(min(take_sample(lambda: np.ones(40 << 20, 'b')).faults for _ in range(3)))"
    )
    settings = load("environment").for_tables(os.environ, warm=warm)
    assert (float(python("-c", program, settings=settings).stdout) == 0) == warm


def test_faults_are_counted_for_each_call():
    def touch_a_new_page():
        with mmap.mmap(-1, mmap.PAGESIZE) as page:
            page[0] = 1

    assert 1 <= take_sample(touch_a_new_page, 1000).faults < 2


def test_a_side_that_faults_is_flagged(load):
    page, comparison = load("page"), load("comparison")
    row = comparison.Comparison("add", Sample(0.1, 1), Sample(0.05, 16384), 1.25)
    assert page.comparisons([row]).endswith(
        "| add | 100 ms | 50 ms, **16,384 page faults** | 2.00 | 1.25, **missed** |"
    )


def test_a_slow_peer_and_a_false_peak_are_flagged(load):
    cell = load("page").peak_cell
    assert cell(0.46, is_peer=True) == "46% of peak, **under 60%**"
    assert cell(0.46) == "46% of peak" and cell(0.6, is_peer=True) == "60% of peak"
    assert "the peak is too low" in cell(1.1)


def test_an_aligned_copy(load):
    source = np.arange(15, dtype=np.float32).reshape(3, 5).T
    copy = load("comparison").aligned(source)
    assert copy.ctypes.data % 64 == 0 and np.array_equal(copy, source)


def test_every_table_has_its_place_and_replaces_only_itself(load):
    page, run = load("page"), load("run")
    text = (ROOT / "docs/performance.md").read_text()
    names = [*run.WARM_TABLES, *run.COLD_TABLES, "npbench", "headlines"]
    assert text.count("<!-- end -->") == len(names)
    for name in names:
        text = page.with_section(text, name, page.table("Work", [[name]]))
    assert all(page.read_table(text, name) == [{"Work": name}] for name in names)


def test_the_headlines_agree_with_the_detail(load):
    text = (ROOT / "docs/performance.md").read_text()
    assert load("headlines").headline_table(text) in text


def test_a_headline_counts_its_losses_and_leaves_summaries_out(load, monkeypatch):
    page, headlines = load("page"), load("headlines")
    rows = [["a", "0.125"], ["b", "2.00"], [page.GEOMETRIC_MEAN, "9"]] * 7
    text = f"<!-- own -->\n{page.folded(page.format_table('Work | Ratio', rows))}\n<!-- end -->"
    monkeypatch.setattr(headlines, "HEADLINES", [headlines.Headline("w", "p", "s", ("own",))])
    assert headlines.headline_table(text).endswith("| **0.50** | 1.06 | 0.12 | 2.00 | 7 of 14 |")


def test_an_unknown_table_is_refused_before_any_runs():
    done = python("-m", "benchmarks.run", "tuned", "tunde", settings=os.environ)
    assert done.returncode == 2 and "no table called tunde" in done.stderr and not done.stdout
