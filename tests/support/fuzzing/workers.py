"""Checks seeds in another process, which is replaced when one crashes it or hangs."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import opsmith as om
from opsmith.compiler import cache
from support import gpus

_SEEDS_PER_WORKER = 1000  # This bounds the memory that compiling leaves behind.
_SECONDS_TO_START = 600
_FAILURES = ("FAILED", "CRASHED", "HUNG")


class Report(NamedTuple):
    seed: int
    outcome: str
    details: str = ""
    source: str = ""

    @property
    def is_failure(self):
        return self.outcome in _FAILURES


def _work(check, device, folder, connection):
    faulthandler.enable()
    os.environ["OPSMITH_CACHE_DIR"] = folder
    cache.write = lambda key, payload: None  # No program comes twice.
    device = gpus.prepare(device, folder)
    warnings.simplefilter("error", om.RaceWarning)  # No program has a race.
    gc.freeze()
    gc.set_threshold(20_000)
    connection.send("ready")
    while True:
        try:
            seed = connection.recv()
        except EOFError:
            return
        try:
            with gpus.without_complaints():
                answer = check(seed, folder, device), ""
        except Exception:
            answer = "FAILED", traceback.format_exc(-3)
        connection.send(answer)


class _Worker:
    def __init__(self, *arguments):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(*arguments, theirs), daemon=True)
        self.process.start()
        theirs.close()
        assert self.connection.poll(_SECONDS_TO_START) and self.connection.recv() == "ready"

    def ask(self, seed, seconds):
        try:
            self.connection.send(seed)
            if not self.connection.poll(seconds):
                return "HUNG", f"There was no answer in {seconds} s."
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            return "CRASHED", signal.Signals(-code).name if code < 0 else f"It exited with {code}."

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def reports(check, seeds, device="cpu", seconds=120):
    """A report on each seed. `check(seed, folder, device)` gives an outcome, or raises."""
    worker = None
    with tempfile.TemporaryDirectory() as folder:
        try:
            for done, seed in enumerate(seeds, 1):
                worker = worker or _Worker(check, device, folder)
                outcome, details = worker.ask(seed, seconds)
                if outcome in ("CRASHED", "HUNG") or done % _SEEDS_PER_WORKER == 0:
                    worker.stop()
                    worker = None
                path = Path(folder) / f"random_{seed}.py"
                source = path.read_text() if path.exists() else ""
                path.unlink(missing_ok=True)
                yield Report(seed, outcome, details, source)
        finally:
            if worker:
                worker.stop()
