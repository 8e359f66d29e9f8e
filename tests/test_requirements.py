"""What pyproject.toml declares, and how users are told to install it."""

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest
import requirements
from packaging.requirements import Requirement

from opsmith.compiler.extras import extra_command

ROOT = Path(__file__).parent.parent
GROUPS = requirements.groups()


@pytest.mark.parametrize("group", "build core cuda jax mindspore nvcc opencl torch".split())
def test_what_users_install_has_a_floor(group):
    for text in GROUPS[group]:
        (pinned,) = Requirement(requirements.floor(text)).specifier
        assert pinned.operator == "==" and pinned.version in Requirement(text).specifier


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_framework_is_tested_at_its_floor(framework):
    (floor,) = map(requirements.floor, GROUPS[framework])
    assert Requirement(floor) in map(Requirement, GROUPS["test"])


def test_what_is_installed_is_allowed():
    """In the environment of `make test-floors`, only the floors themselves are."""
    for text in *GROUPS["core"], *GROUPS["cuda"], *GROUPS["opencl"], *GROUPS["torch"]:
        wanted = Requirement(requirements.floor(text) if sys.prefix.endswith("/floors") else text)
        assert metadata.version(wanted.name) in wanted.specifier


@pytest.mark.parametrize("extra", ["cuda", "nvcc", "opencl"])
def test_an_errors_command_installs_the_extras_own_packages(extra):
    words = shlex.split(extra_command(extra))
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    assert {*map(Requirement, words[4:])} == {*map(Requirement, GROUPS[extra])}


def test_nothing_asks_an_index_for_our_name():
    by_name = re.compile(
        r"""(?i)(?<![\w/])opsmith\[|\b(pip3?|pipx|uv|conda|poetry) (\w+ )?(install|add)"""
        r"""( +-\S+)* +['"]?opsmith\b(?!/)"""
    )
    patterns = "README.md", "docs/**/*.md", "src/**/*.py", "examples/**/*.py", "benchmarks/*.py"
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert [path for path in paths if by_name.search(path.read_text("utf-8"))] == []
