"""One side of `revisions`: it answers requests on standard input, one line of JSON for each.

It reads the cases of this checkout, and uses only the public interface of the Opsmith that it is
given, apart from the cache folder, whose new entries stand for a case's machine code.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

Call = Callable[[], Any]

_CHECKSUM_BYTES = 32  # An entry starts with a checksum that depends on the compiler's source.
_SECONDS_TO_STOP_SPINNING = 0.002


def use_package_in(folder: str) -> None:
    """An editable install would be found before the folder."""
    sys.meta_path[:] = [f for f in sys.meta_path if "opsmith" not in type(f).__module__]
    sys.path.insert(0, folder)


def own_cases() -> Iterator[tuple[str, Callable[[], Call]]]:
    from benchmarks import library_cases, workloads
    from opsmith import library

    def of_workload(workload: workloads.Workload) -> Call:
        return partial(workload.ours, *workload.inputs())

    def of_library(case: library_cases.Case, shape: tuple[int, int]) -> Call:
        inputs = library_cases.make_inputs(shape)
        return partial(case.ours, *(inputs[name] for name in case.inputs.split()))

    def of_product(operator: Callable[..., Any], count: int) -> Call:
        return partial(operator, *[library_cases.make_inputs((512, 512))["x"]] * count)

    for workload in workloads.WORKLOADS.values():
        yield workload.title, partial(of_workload, workload)
    for name, case in library_cases.CASES.items():
        yield f"library: {name}", partial(of_library, case, (1024, 1024))
    yield "library: matmul", partial(of_product, library.matmul, 2)
    yield "library: attention", partial(of_product, library.attention, 3)


def cases_in(folder: str) -> Iterator[tuple[str, Callable[[], Call]]]:
    """Each `*_cases.py` has `CASES`, a dict of functions whose first result is our call."""
    sys.path.append(folder)
    for path in sorted(Path(folder).glob("*_cases.py")):
        for name, build in importlib.import_module(path.stem).CASES.items():
            if not name.endswith("_compiled"):  # These differ from another only in their peer.
                yield f"{path.stem.removesuffix('_cases')}: {name}", lambda b=build: b()[0]


def digest_of_result(result: Any) -> str:
    if isinstance(result, tuple | list):
        return "".join(map(digest_of_result, result))
    import numpy as np

    values = result.detach().double() if hasattr(result, "detach") else result
    return hashlib.sha256(np.asarray(values).tobytes()).hexdigest()


class Server:
    def __init__(self, folders: list[str]) -> None:
        self.builders = dict(own_cases())
        for folder in folders:
            self.builders.update(cases_in(folder))
        self.call: Call = lambda: None
        self.entries: set[Path] = set()

    def names(self) -> list[str]:
        return list(self.builders)

    def start(self, name: str) -> tuple[float, list[str], str]:
        """The seconds of the first call, and digests of its new code and of its result."""
        self.call = self.builders[name]()
        started = time.perf_counter()
        result = self.call()
        seconds = time.perf_counter() - started
        new = set(Path(os.environ["OPSMITH_CACHE_DIR"]).glob("kernels/*/*")) - self.entries
        self.entries |= new
        code = (hashlib.sha256(entry.read_bytes()[_CHECKSUM_BYTES:]).hexdigest() for entry in new)
        return seconds, sorted(code), digest_of_result(result)

    def time(self, seconds: float) -> float:
        """The mean time of a call, over about that many seconds."""
        time.sleep(_SECONDS_TO_STOP_SPINNING)
        self.call()
        calls, started = 0, time.perf_counter()
        while (spent := time.perf_counter() - started) < seconds:
            self.call()
            calls += 1
        return spent / calls


def main(package: str, *folders: str) -> None:
    if package:
        use_package_in(package)
    server = Server(list(folders))
    assert sys.modules["opsmith"].__file__.startswith(package)
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(server, request)(*arguments)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
