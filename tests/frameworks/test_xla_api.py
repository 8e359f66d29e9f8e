"""Our declarations of XLA's interface, against the header of the installed jaxlib."""

import subprocess
from pathlib import Path

import jax

NATIVE = Path(__file__).parents[2] / "native"


def test_our_declarations_agree_with_xlas_header():
    includes = [f"-I{folder}" for folder in (NATIVE, NATIVE / "include")]
    command = ["g++", "-std=c++17", "-fsyntax-only", *includes, "-isystem", jax.ffi.include_dir()]
    compiled = subprocess.run(
        [*command, NATIVE / "tests/xla_api_check.cpp"], capture_output=True, text=True, check=False
    )
    assert compiled.returncode == 0, compiled.stderr
