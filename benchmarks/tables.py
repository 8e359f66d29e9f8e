"""Makes tables in this process, for run.py: `tables FOLDER NAME...`."""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import numba
import threadpoolctl
import torch

from benchmarks import (
    accumulations,
    contractions,
    costs,
    cuda_call,
    environment,
    extensions,
    frameworks,
    gradients,
    graphs,
    instructions,
    kernels,
    machine,
    many_cores,
    opencl,
    ordering,
    plot,
    predictions,
    products,
    profiling,
    speed,
    spellings,
)
from benchmarks.headlines import headline_table
from benchmarks.learning import cases as learning
from benchmarks.page import comparisons, folded, table, with_section
from benchmarks.science import cases as science
from benchmarks.slow import known, unseen
from benchmarks.slow.judging import judged
from opsmith.compiler import settings

_ADVICE = "Operator | Cause | The repair's gain | First finding | Right"
_SHARES = "Share", "Peer's share"
TABLES: dict[str, Callable[[], str]] = {
    "machine": machine.description,
    "peers": lambda: table("Peer | Kernels | Threads", machine.peers()),
    "plain": lambda: comparisons(speed.against_plain_numba(), "Share"),
    "tuned": lambda: comparisons(speed.against_tuned_code(), "Share", mean_target=0.9),
    "products": lambda: comparisons(products.against_the_fastest(), "Share", "Peer's share"),
    "loops": lambda: comparisons(contractions.workloads(), *_SHARES),
    "shapes": lambda: comparisons(contractions.shapes(), *_SHARES, mean_target=1),
    "layers": lambda: comparisons(contractions.layers(), *_SHARES, mean_target=1),
    "resnet": lambda: comparisons(contractions.resnet18(), *_SHARES),
    "accumulations": lambda: comparisons(accumulations.against_experts()),
    "ordering": lambda: comparisons(ordering.against_numpy(), mean_target=0.5),
    "scans": lambda: comparisons(ordering.against_others()),
    "growth": lambda: table("Work | 4M | 40M | Ratio", ordering.growth()),
    "science": lambda: comparisons(science.against_experts(), mean_target=0.75),
    "learning": lambda: comparisons(learning.against_eager(), mean_target=0.65),
    "learning-compiled": lambda: comparisons(learning.against_compiled()),
    "derived": lambda: comparisons(gradients.against_rules(), mean_target=1.1),
    "derived-pytorch": lambda: comparisons(gradients.against_pytorch()),
    "derived-simulation": lambda: comparisons(gradients.simulation()),
    "derived-compile": lambda: table(
        "Operator | Itself | Its gradient | Ratio", gradients.compile_times()
    ),
    "spellings": lambda: comparisons(spellings.against_rewrites()),
    "in-cache": lambda: comparisons(speed.against_pytorch("in cache"), "Share", mean_target=0.8),
    "in-memory": lambda: comparisons(speed.against_pytorch("in memory"), "Share", mean_target=0.8),
    "call": lambda: comparisons(speed.small_call()),
    "compile": lambda: comparisons(costs.compile_times(), "Ours, cached", "Numba, cached"),
    "library-compile": lambda: table(
        "Library operator | First call | Target", costs.library_compile_times()
    ),
    "products-compile": lambda: table(
        "Operator | First call | Target", costs.product_compile_times()
    ),
    "cores": lambda: table(
        "Work | One core | 64 cores | Cores at work | Speed-up", many_cores.speed_ups()
    ),
    "memory": lambda: table("Work | Growth", costs.memory()),
    "scaling": lambda: table("Work | As above | Ten times the rows | Ratio", costs.scaling()),
    "opencl": lambda: comparisons(opencl.against_hand_written(), "Best peer"),
    "kernels": lambda: comparisons(kernels.on_the_cpu(), "Against"),
    "instructions": lambda: table("Work | Opsmith | Triton | Ratio (to 1.3)", instructions.table()),
    "cuda-call": lambda: table("Call | Host time (to 10 us)", cuda_call.host_times()),
    "chains": lambda: comparisons(graphs.chains(), "Launches"),
    "fusion": lambda: comparisons(graphs.against_torch_compile(), "Launches"),
    "encoder": lambda: comparisons(graphs.encoder(), "Launches", "Peer's share"),
    "loading": lambda: comparisons(graphs.loading()),
    "builds": lambda: comparisons(extensions.builds()),
    "foreign-calls": lambda: comparisons(extensions.small_calls()),
    "foreign-memory": lambda: table("Work | Growth", extensions.memory()),
    "streams": lambda: comparisons(extensions.pipelines()),
    "frameworks": lambda: comparisons(frameworks.in_each()),
    "ranks": lambda: comparisons(frameworks.on_two_ranks(), "Communication hidden"),
    "durations": lambda: comparisons(profiling.durations()),
    "profiling": lambda: table("Work | Figure | Target", profiling.costs()),
    "advice": lambda: table(_ADVICE, judged(unseen.CASES)),
    "advice-known": lambda: table(_ADVICE, judged(known.CASES)),
    "predictions": lambda: table(
        "Work | Bound by | Predicted | Measured | Error", predictions.against_measurement("scored")
    ),
}


def _give_peers_our_threads() -> None:
    threads = settings.thread_count()
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)
    threadpoolctl.threadpool_limits(threads, "blas")
    os.environ["HL_NUM_THREADS"] = str(threads)


def main(docs: Path, names: list[str]) -> None:
    """A table that fails keeps its old figures and date, and the others are still made."""
    _give_peers_our_threads()
    environment.warm_the_heap(3 << 30)
    page, failed = docs / "performance.md", []
    for name in names:
        started = time.monotonic()
        try:
            content = TABLES[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        if name != "machine":
            content = f"{folded(content)}\n\n<sub>{machine.date_and_cpu()}.</sub>"
        page.write_text(with_section(page.read_text(), name, content))
        print(f"Made {name} in {time.monotonic() - started:.0f} s.\n", flush=True)
    text = page.read_text()
    page.write_text(with_section(text, "headlines", headline_table(text)))
    plot.draw(text, docs / "speed.svg")
    if failed:
        sys.exit(f"These tables failed, and keep their old figures: {' '.join(failed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
