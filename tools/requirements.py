"""Prints requirements from pyproject.toml, for pip's command line."""

from __future__ import annotations

import argparse
import re
import tomllib
from pathlib import Path


def groups() -> dict[str, list[str]]:
    """Each extra, with `core` for what is always needed and `build` for what builds a wheel."""
    declared = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
    return {
        "build": declared["build-system"]["requires"],
        "core": declared["project"]["dependencies"],
        **declared["project"]["optional-dependencies"],
    }


def floor(requirement: str) -> str:
    """Pins a requirement to the oldest release that it allows."""
    found = re.fullmatch(r"([^<>=]+)>=([\d.]+)(,<[\d.]+)?", requirement)
    if not found:
        raise ValueError(f"{requirement} declares no floor")
    return f"{found[1]}=={found[2]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=groups())
    parser.add_argument("--floors", action="store_true", help="the oldest releases allowed")
    options = parser.parse_args()
    wanted = [requirement for group in options.groups for requirement in groups()[group]]
    print(*(map(floor, wanted) if options.floors else wanted))


if __name__ == "__main__":
    main()
