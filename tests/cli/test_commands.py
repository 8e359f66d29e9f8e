import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from opsmith.compiler import cache

OPSMITH = [sys.executable, "-m", "opsmith"]


def test_version(run):
    assert run([*OPSMITH, "--version"]) == f"opsmith {metadata.version('opsmith')}"


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [(["--help"], 0, "export"), (["build", "--help"], 0, "compile"), (["build"], 2, "Missing")],
)
def test_usage(words, status, expected):
    done = subprocess.run([*OPSMITH, *words], capture_output=True, text=True, check=False)
    assert done.returncode == status and expected in done.stdout + done.stderr


def test_demo(run, tmp_path):
    output = run([*OPSMITH, "demo"], cwd=tmp_path, COLUMNS=80)
    assert ".cc88jMMM@@jaG.    " in output and output.count("the lanes (") >= 5
    rows = [line for line in output.splitlines() if " ms " in line]
    assert [row.split()[1] for row in rows] == [*["loop"] * 3, "product", "NumPy", "gradient"]
    assert "WRONG" not in output
    # A long line is wrapped, and keeps its end.
    assert max(map(len, output.splitlines())) <= 80 and 'differ"' in output and "…" not in output


def test_info_and_cache_clear(run, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    cache.write("a" * 64, b"code")
    (precious := tmp_path / "kernels/a/notes.txt").write_text("not ours")
    info = run([*OPSMITH, "info"], OPSMITH_NUM_THREADS=3)
    assert "threads   3" in info and f"{tmp_path} (1 entry" in info and "float32 lanes" in info
    assert run([*OPSMITH, "cache", "clear"]).startswith("Deleted 1 entry")
    assert not cache.entries() and precious.exists()


def test_a_bad_setting_is_one_line(monkeypatch):
    monkeypatch.setenv("OPSMITH_NUM_THREADS", "0")
    done = subprocess.run([*OPSMITH, "info"], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr == "opsmith: OPSMITH_NUM_THREADS must be a number from 1 to 1024, got '0'\n"


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("examples/*.py")), ids=lambda p: p.name
)
def test_each_example_stands_alone(run, path, tmp_path):
    assert run([sys.executable, path], cwd=tmp_path)
