"""Shows a line of progress on a terminal while a long compilation runs."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

QUIET_SECONDS = 2.0  # A shorter compilation shows nothing.
_SECONDS_BETWEEN_UPDATES = 0.1
_SECONDS_TO_ERASE = 1.0  # A terminal that is stopped must not hold the program up for long.

# These save the cursor and turn wrapping off, and then clear the rest of the row and undo both.
# So the text never leaves the cursor's row, and whatever is printed next overwrites it.
_BEGIN, _END = "\x1b7\x1b[?7l", "\x1b[K\x1b[?7h\x1b8"


class _Line(threading.Thread):
    """Redraws the line until the work is done, and then erases it."""

    def __init__(self, title: str, terminal: int) -> None:
        super().__init__(name="opsmith-progress", daemon=True)
        self.title, self.step, self.terminal = title, "", terminal
        self.began, self.done = time.monotonic(), threading.Event()

    def run(self) -> None:
        if self.done.wait(QUIET_SECONDS):
            return
        with suppress(OSError):  # The terminal may have been closed.
            while not self.done.is_set():
                text = f"opsmith: {self.title}, {time.monotonic() - self.began:.0f} s"
                self._draw(f"{text} ({self.step})" if self.step else text)
                self.done.wait(_SECONDS_BETWEEN_UPDATES)
            self._draw("")

    def _draw(self, text: str) -> None:
        """It bypasses `sys.stderr`, whose lock a forked child could otherwise inherit held."""
        os.write(self.terminal, f"{_BEGIN}{text}{_END}".encode(errors="replace"))


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextmanager
def shown(title: str) -> Iterator[None]:
    """Reports the work inside. Nested work counts as a step of the outermost."""
    if _line.get() or (terminal := _terminal()) is None:
        step(title)
        yield
        return
    line = _Line(title, terminal)
    token = _line.set(line)
    try:
        line.start()
        yield
    finally:
        line.done.set()
        _line.reset(token)
        if line.is_alive():
            line.join(_SECONDS_TO_ERASE)


def step(text: str) -> None:
    """Says what the work is doing now."""
    if line := _line.get():
        line.step = text


def _terminal() -> int | None:
    """The descriptor of standard error, if that is a terminal that can move its cursor."""
    with suppress(AttributeError, ValueError, OSError):  # It may be None, closed or no file.
        if os.isatty(descriptor := sys.stderr.fileno()) and os.environ.get("TERM") != "dumb":
            return descriptor
    return None
