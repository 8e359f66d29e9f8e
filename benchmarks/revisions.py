"""Compares this checkout with an earlier revision: `python -m benchmarks.revisions OLD`.

Each side runs in a process of its own, with an empty cache, and they take turns on each case.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import environment

ROOT = Path(__file__).parent.parent
_ROUNDS = 7
_SECONDS_A_ROUND = 0.02
_MOST_SLOWDOWN, _MOST_FIRST_CALL_SLOWDOWN = 1.03, 1.10


class Row(NamedTuple):
    """The ratios are the new side's time over the old side's."""

    name: str
    is_same_code: bool
    is_same_result: bool
    ratio: float
    first_call_ratio: float


class Side:
    """A process that runs `revision_cases` with one version of Opsmith."""

    def __init__(self, installed: Path | None, cache: Path, folders: list[Path]) -> None:
        settings = environment.for_tables(os.environ, warm=True) | {"OPSMITH_CACHE_DIR": str(cache)}
        command = [sys.executable, "-m", "benchmarks.revision_cases", installed or "", *folders]
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=settings,
            cwd=ROOT,
        )

    def ask(self, *request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"A process failed on {request}.")
        return json.loads(answer)


def installed(revision: str) -> Path:
    """A folder that holds that revision's package. Each commit is built once."""
    commit = subprocess.check_output(
        ["git", "rev-parse", f"{revision}^{{commit}}"], cwd=ROOT, text=True
    )
    folder = ROOT / "build/revisions" / commit.strip()
    if not (folder / "opsmith").exists():
        print(f"Building {revision}.", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"git+{ROOT.as_uri()}@{commit.strip()}"], check=True)
    return folder


def compare(name: str, old: Side, new: Side) -> Row:
    (old_first, *old_digests), (new_first, *new_digests) = (
        s.ask("start", name) for s in (old, new)
    )
    times: dict[Side, list[float]] = {old: [], new: []}
    for turn in range(_ROUNDS):
        for side in (old, new) if turn % 2 else (new, old):
            times[side].append(side.ask("time", _SECONDS_A_ROUND))
    ratio = statistics.median(b / a for a, b in zip(times[old], times[new], strict=True))
    is_same_code, is_same_result = (a == b for a, b in zip(old_digests, new_digests, strict=True))
    return Row(name, is_same_code, is_same_result, ratio, new_first / old_first)


def summary(rows: list[Row]) -> tuple[str, bool]:
    """The verdict, and whether the new side is within the limits."""
    ratio = statistics.geometric_mean(row.ratio for row in rows)
    first = statistics.geometric_mean(row.first_call_ratio for row in rows)
    same = sum(row.is_same_code for row in rows)
    text = (
        f"{same} of {len(rows)} cases have the same machine code, and "
        f"{sum(row.is_same_result for row in rows)} the same result.\n"
        f"In the geometric mean, calls take {ratio:.3f} times as long (limit {_MOST_SLOWDOWN}), "
        f"and first calls {first:.3f} times (limit {_MOST_FIRST_CALL_SLOWDOWN})."
    )
    return text, ratio <= _MOST_SLOWDOWN and first <= _MOST_FIRST_CALL_SLOWDOWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a git revision, or a folder that holds an `opsmith` package")
    parser.add_argument("folders", nargs="*", type=Path, help="with more cases, in *_cases.py")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    options = parser.parse_args()
    package = Path(options.old).resolve() if os.path.isdir(options.old) else installed(options.old)
    folders, rows = [folder.resolve() for folder in options.folders], []
    with tempfile.TemporaryDirectory() as caches:
        old, new = (
            Side(package, Path(caches, "old"), folders),
            Side(None, Path(caches, "new"), folders),
        )
        print(f"{'Case':44}{'Code':9}{'Result':9}{'Time':>6}{'First call':>12}")
        for name in filter(re.compile(options.only).search, new.ask("names")):
            rows.append(row := compare(name, old, new))
            code, result = ("same" if is_same else "differs" for is_same in row[1:3])
            print(
                f"{name:44}{code:9}{result:9}{row.ratio:6.2f}{row.first_call_ratio:12.2f}",
                flush=True,
            )
    if not rows:
        raise SystemExit(f"No case matches {options.only!r}.")
    text, is_within_limits = summary(rows)
    print(text)
    return 0 if is_within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
