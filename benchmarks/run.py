"""Runs the benchmarks, and writes docs/performance.md's tables and the README's plot."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import environment

ROOT = Path(__file__).parent.parent

# These compare steady speeds, so every side gets warm memory. The last leaves
# a false GPU in its process.
WARM_TABLES = (
    "machine peers products tuned plain in-cache in-memory call fusion encoder chains "
    "loops shapes layers resnet accumulations science learning learning-compiled spellings "
    "derived derived-pytorch derived-simulation "
    "ordering scans growth foreign-calls opencl kernels scaling streams frameworks ranks cuda-call"
).split()
# These keep the usual malloc, since a heap of retained memory would hide growth. The first needs
# our pool to be empty.
COLD_TABLES = (
    "memory foreign-memory compile loading library-compile products-compile builds durations "
    "derived-compile profiling advice advice-known predictions cores instructions"
).split()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    known = [*WARM_TABLES, *COLD_TABLES]
    parser.add_argument("tables", nargs="*", help=f"only these, of: {' '.join(known)}")
    parser.add_argument(
        "--docs", type=Path, default=ROOT / "docs", help="another folder with a performance.md"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.tables if name not in known]:
        parser.error(f"there is no table called {unknown[0]}. The tables are: {' '.join(known)}")
    if not (options.docs / "performance.md").is_file():
        parser.error(f"{options.docs} has no performance.md")
    statuses = []
    # A process reads malloc's settings only as it starts.
    for group, warm in (WARM_TABLES, True), (COLD_TABLES, False):
        if names := [name for name in group if name in (options.tables or known)]:
            command = [sys.executable, "-m", "benchmarks.tables", options.docs.resolve(), *names]
            settings = environment.for_tables(os.environ, warm=warm)
            statuses.append(subprocess.call(command, cwd=ROOT, env=settings))
    return 1 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main())
