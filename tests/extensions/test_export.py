import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from opsmith.backends.cpu.target import TARGETS
from opsmith.cli import app, main
from opsmith.compiler.driver import host_target
from opsmith.runtime.installed import RUNTIME_LIBRARY

ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).parent / "exported"
WANTED = [
    "total(float64[:, :])",
    "total(strided(float64[:]), float64[()])",
    "ramp(out=strided(complex64[:]))",
    "scatter(float32[:], int32[:])",
    "widths([int8[2], int8[:]])",
    "widths([int8[4], int8[:]])",
    "spin(int32[:])",
    "distinct(int32[:])",
]
X86_LEVELS = [name for name, target in TARGETS.items() if target.is_x86]
STORED = sorted(SAMPLES.glob("format-*"))


def export(*args):
    return CliRunner().invoke(app, ["export", *map(str, args)], catch_exceptions=False).stdout


def run_check(folder, *linked, compiler="gcc", emulator=()):
    """What check.c prints, with no Python and no environment."""
    program = folder / "check"
    flags = ["-Wall", "-Werror", f"-I{folder}", "-Wl,-rpath,$ORIGIN", "-lm", "-o", program]
    subprocess.run([compiler, SAMPLES / "check.c", f"-L{folder}", *linked, *flags], check=True)
    done = subprocess.run([*emulator, program], env={}, capture_output=True, text=True, check=False)
    return (done.stdout + done.stderr).strip()


@pytest.mark.parametrize("cpu", X86_LEVELS if host_target().is_x86 else ["aarch64"])
def test_each_cpu_level_runs_or_refuses(tmp_path, cpu):
    export(SAMPLES / "sample.py", *WANTED, "--cpu", cpu.upper(), "-o", tmp_path)
    printed = run_check(tmp_path, tmp_path / "sample.o", "-lopsmith")
    level = TARGETS[cpu].name  # The sample has no dot products of bytes, so it needs no feature.
    if level <= host_target().name:
        assert printed == "passed"
    else:
        assert f"it needs an {level} CPU" in printed


def test_a_shared_library_can_be_moved(tmp_path):
    written = export(SAMPLES / "sample.py", *WANTED, "--shared", "-o", tmp_path / "my ops é")
    assert " ".join(Path(line).name for line in written.splitlines()) == (
        "libopsmith.so libsample.so opsmith.h sample.h sample.o"
    )
    moved = (tmp_path / "my ops é").rename(tmp_path / "moved")
    assert run_check(moved, "-lsample") == "passed"
    assert "python" not in subprocess.check_output(["ldd", moved / "check"], text=True)
    header = (moved / "sample.h").read_text()
    assert "tensors[0]: `into`, float32, rank 1, contiguous, written" in header
    assert "scalars[2].real: `step.imag`" in header


def stored_copy(sample, architecture, runtime, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "stored")
    shutil.copy(runtime, folder / "libopsmith.so")
    return folder, folder / f"sample-{architecture}.o", "-lopsmith"


@pytest.mark.parametrize("sample", STORED, ids=lambda path: path.name)
def test_every_stored_format_still_runs(sample, tmp_path):
    assert (
        run_check(*stored_copy(sample, platform.machine(), RUNTIME_LIBRARY, tmp_path)) == "passed"
    )


def test_the_current_format_has_a_sample():
    number = re.search(r"kFormat = (\d+)", (ROOT / "native/runtime/exported.cpp").read_text())[1]
    assert SAMPLES / f"format-{number}" in STORED


@pytest.mark.emulated
@pytest.mark.parametrize("sample", [None, *STORED], ids=lambda path: path and path.name)
def test_aarch64(sample, tmp_path):
    if not sample:
        sample = tmp_path / "fresh"
        export(SAMPLES / "sample.py", *WANTED, "--cpu", "aarch64", "-o", sample)
        (sample / "sample.o").rename(sample / "sample-aarch64.o")
    linked = stored_copy(sample, "aarch64", ROOT / "build/aarch64/libopsmith.so", tmp_path)
    emulator = [shutil.which("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    assert run_check(*linked, compiler="aarch64-linux-gnu-gcc", emulator=emulator) == "passed"


def test_the_example_runs_as_its_comment_says(tmp_path, run):
    folder = shutil.copytree(ROOT / "examples/export", tmp_path / "example")
    comment = (folder / "main.c").read_text().partition("*/")[0]
    commands = "\n".join(re.findall(r"(?m)^ \*   (.*)", comment))
    printed = run(
        ["sh", "-ec", commands], cwd=folder, PATH=f"{Path(sys.executable).parent}:/usr/bin"
    )
    assert printed.endswith("0.016 0.117 0.867\n0.333 0.333 0.333")


def test_a_module_with_constants_and_names(tmp_path):
    wanted = ["rows = softmax(float32[:, :], 1)", "cast(int8[:], dtype=float16)"]
    export("opsmith.library", *wanted, "--name", "nn", "-o", tmp_path)
    symbols = subprocess.check_output(["nm", "-gj", "--defined-only", tmp_path / "nn.o"], text=True)
    assert symbols.split() == ["nn_cast", "nn_rows"]


def test_text_stays_text(tmp_path):
    source = tmp_path / "odd name.py"
    text = """import opsmith as om
@om.op
def f(x: om.MutableTensor, label: om.Const[str]):
    assert x.size, label
"""
    source.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    export(source, r"f(int8[:], '*/ #error /* é \\ \n %s \" ??/')", "-o", tmp_path)
    command = ["gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "odd_name.h"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["totl(float64[:])"], "did you mean total"),
        (["total"], "write a call"),
        (["total(float64[1:2])"], "an axis is `:` or a size"),
        (["total(print('ran'))"], "is not a tensor"),
        (["total()"], "missing"),
        (["total(float64[:], device='cpu')"], "no meaning in an export"),
        (["widths([int8[:]])"], "om.static"),
        (["spin(int32[:])", "spin(int32[5])"], "could not tell"),
        (["spin(int32[:])", "--cpu", "z80"], "--cpu must be one of"),
        (["spin(int32[:])", "--name", "a-b"], "--name must be a C name"),
        (["spin(" + "[" * 20_000], "over 10000 characters"),
        (["spin(int8[:])"], "sample.py"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, monkeypatch, args, message):
    arguments = ["export", str(SAMPLES / "sample.py"), *args, "-o", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["opsmith", *arguments])
    with pytest.raises(SystemExit, match=f"^opsmith: .*{message}"):
        main()
    assert not (tmp_path / "out").exists()
