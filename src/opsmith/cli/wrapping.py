"""Breaks long lines between words, where a terminal would break them anywhere."""

from __future__ import annotations

import shutil
import sys
import textwrap


def wrapped(line: str, indent: int, width: int | None = None) -> str:
    """Without a width, only a line for a terminal is broken, so that a program can read it."""
    if width is None and not sys.stdout.isatty():
        return line
    return textwrap.fill(
        line,
        width or shutil.get_terminal_size().columns,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
