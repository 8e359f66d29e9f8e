"""Shows a line of progress on a terminal while a long compilation runs."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

QUIET_SECONDS = 2.0  # A shorter compilation shows nothing.
_SECONDS_BETWEEN_UPDATES = 0.1


class _Line(threading.Thread):
    """Redraws the line until the work is done, and then erases it."""

    def __init__(self, title: str, terminal: TextIO) -> None:
        super().__init__(name="opsmith-progress", daemon=True)
        self.title, self.step, self.terminal = title, "", terminal
        self.began, self.done = time.monotonic(), threading.Event()

    def run(self) -> None:
        if self.done.wait(QUIET_SECONDS):
            return
        with suppress(OSError, ValueError):  # The terminal may have been closed.
            while not self.done.is_set():
                text = f"opsmith: {self.title}, {time.monotonic() - self.began:.0f} s"
                self._draw(f"{text} ({self.step})" if self.step else text)
                self.done.wait(_SECONDS_BETWEEN_UPDATES)
            self._draw("")

    def _draw(self, text: str) -> None:
        """Leaves the cursor at the start of the line, so that other output overwrites it."""
        width = shutil.get_terminal_size().columns - 1
        print(text[:width].ljust(width), end="\r", file=self.terminal, flush=True)


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextmanager
def shown(title: str) -> Iterator[None]:
    """Reports the work inside. Nested work counts as a step of the outermost."""
    if _line.get() or not _is_terminal(sys.stderr):
        step(title)
        yield
        return
    line = _Line(title, sys.stderr)
    line.start()
    token = _line.set(line)
    try:
        yield
    finally:
        _line.reset(token)
        line.done.set()
        line.join()


def step(text: str) -> None:
    """Says what the work is doing now."""
    if line := _line.get():
        line.step = text


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # It is None, a mere writer, or closed.
        return False
