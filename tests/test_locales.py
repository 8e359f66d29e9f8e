"""Accented names in an ASCII locale, and file names that are not UTF-8."""

import json
import os
import subprocess
import sys

import pytest

from opsmith.profiler import roofs

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
STRICT_UTF_8 = {"PYTHONUTF8": "1", "PYTHONIOENCODING": "utf-8:strict"}
PROGRAM = """\
import numpy as np
import opsmith as om

def moitié(v):
    return v / 2

@om.op
def réduit(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = moitié(x[i])  # ü
    return out

if __name__ == "__main__":
    x = np.ones(4096, np.float32)
    print(réduit(x)[0], réduit(x)[0], "out[i]" in réduit.explain(x))
"""
OPSMITH = "-m", "opsmith"
cases = pytest.mark.parametrize(
    ("name", "settings"),
    [("café", ASCII), (os.fsdecode(b"caf\xe9"), STRICT_UTF_8)],
    ids=["an ASCII locale", "not UTF-8"],
)


@pytest.fixture
def python(tmp_path):
    def python(settings, *words):
        done = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout)

    return python


@cases
def test_export(python, tmp_path, name, settings):
    (tmp_path / f"{name}.py").write_text(PROGRAM, "utf-8")
    call = "half = réduit(float32[:])"
    printed = python(settings, *OPSMITH, "export", f"{name}.py", call, "-o", name, "--name=ops")
    assert printed.startswith(f"{name}/")
    assert "réduit(float32[:])" in (tmp_path / name / "ops.h").read_text("utf-8")


@cases
def test_call_explain_profile_and_report(python, tmp_path, name, settings):
    roofs.cpu_roofs()
    (tmp_path / f"{name}.py").write_text(PROGRAM, "utf-8")
    flags = f"--output={name}", "--launch-count=2"
    printed = python(settings, *OPSMITH, "profile", *flags, sys.executable, f"{name}.py")
    assert printed == "0.5 0.5 True\n"
    (root,) = (tmp_path / name).iterdir()
    launch = json.loads((root / "réduit/0/profile.json").read_bytes())
    assert launch["figures"]["operations"]["value"] == 4096
    shown = r"r\xe9duit" if settings is ASCII else "réduit"
    assert shown in python(settings, *OPSMITH, "report", root)
    assert shown in python(settings, *OPSMITH, "diff", root, root)


def test_a_package_is_the_same_in_every_locale(python, tmp_path):
    (tmp_path / "opérations").mkdir()
    (tmp_path / "opérations/café.py").write_text(PROGRAM, "utf-8")
    python(STRICT_UTF_8, *OPSMITH, "build", "opérations", "-o", "other.opspkg")
    python(ASCII, *OPSMITH, "build", "opérations")
    built = (tmp_path / "opérations.opspkg").read_bytes()
    assert built == (tmp_path / "other.opspkg").read_bytes()
    (tmp_path / "use.py").write_text(
        "import numpy, opsmith\nprint(opsmith.load_package('other.opspkg').réduit(numpy.ones(1)))",
        "utf-8",
    )
    assert python(ASCII | {"OPSMITH_CACHE_DIR": str(tmp_path / "cache")}, "use.py") == "[0.5]\n"
