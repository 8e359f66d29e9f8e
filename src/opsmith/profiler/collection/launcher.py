"""Runs a program with the collector in it, as if it had been run alone."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..simulation.cpus import Cpu
from .options import Options
from .session import VARIABLE, Session, passes_for

_POLL, _GRACE, _TIME_TO_WRITE, _MINUTE = 0.02, 1.0, 3.0, 60.0
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Ending(NamedTuple):
    status: int  # negative for a signal
    was_interrupted: bool = False


class Abandoned(Exception):
    """A second Ctrl-C."""


def run_program(command: list[str], root: Path, options: Options, cpu: Cpu | None) -> Ending:
    def run(passes: int, is_seen: bool) -> Ending:
        return _run(command, Session(root, options, passes, cpu), is_seen, options.timeout)

    passes = passes_for(options)
    if options.replay_mode != "application":
        return run(sum(passes), is_seen=True)
    ending = run(passes[0], is_seen=True)
    for later in passes[1:]:
        if ending.was_interrupted or not any(root.glob("*/launch-*.json")):
            break
        if (again := run(later, is_seen=False)).was_interrupted:
            return again
    return ending


@contextmanager
def _noting_signals() -> Iterator[list[tuple[int, float]]]:
    received: list[tuple[int, float]] = []
    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {
        number: signal.signal(number, lambda n, _: received.append((n, time.monotonic())))
        for number in heeded
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run(command: list[str], session: Session, is_seen: bool, minutes: int) -> Ending:
    quiet = None if is_seen else subprocess.DEVNULL
    environment = os.environ | {VARIABLE: str(session.folder)}
    with _noting_signals() as received:
        try:
            process = subprocess.Popen(
                command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, close_fds=False
            )
        except OSError as error:
            hint = f"; try `python {command[0]}`" if command[0].lower().endswith(".py") else ""
            raise OSError(f"cannot run {command[0]}: {error.strerror}{hint}") from None
        try:
            return _wait(process, session, received, _MINUTE * minutes or math.inf)
        finally:
            session.close()


def _wait(
    process: subprocess.Popen[bytes],
    session: Session,
    received: list[tuple[int, float]],
    seconds: float,
) -> Ending:
    is_passed_on, deadline = False, time.monotonic() + seconds
    while process.poll() is None:
        if sum(number == signal.SIGINT for number, _ in received) > 1:
            _kill(process)
            raise Abandoned
        session.shared.is_out_of_time = time.monotonic() > deadline
        if session.shared.wants_to_stop or time.monotonic() > deadline + _TIME_TO_WRITE:
            _kill(process)
            why = "at the timeout" if session.shared.is_out_of_time else "as asked"
            print(f"opsmith: the program was stopped, {why}.", file=sys.stderr)
            return Ending(0)
        if received and not is_passed_on:
            number, when = received[0]
            # A terminal has already sent Ctrl-C to the program, which should not get two.
            is_due = number != signal.SIGINT or time.monotonic() > when + _GRACE
            if is_due and not (number == signal.SIGINT and _is_in_foreground()):
                process.send_signal(number)
                is_passed_on = True
        time.sleep(_POLL)
    return Ending(process.returncode, bool(received))


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        is_ours = os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        return is_ours and os.getpgrp() == os.getpid()  # as a shell's job, not some program's child
    return False


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With its descendants. It shares our process group, so that it keeps the terminal."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = [process.pid]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    for member in family:
        with suppress(OSError):
            os.kill(member, signal.SIGKILL)
    process.wait()
