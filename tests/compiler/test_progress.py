"""A long compilation shows a line on a terminal, and nothing anywhere else."""

import io
import threading

import numpy as np
import pytest

import opsmith as om
from opsmith import progress
from opsmith.compiler import driver


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.was_written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.was_written.set()


def use(monkeypatch, stream, quiet_seconds):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    return stream


def test_a_long_compilation_is_shown_and_then_erased(monkeypatch):
    terminal, link = use(monkeypatch, Terminal(), 0), driver.link

    def slow_link(code):
        for _ in range(2):  # The first line may have been under way already.
            terminal.was_written.clear()
            assert terminal.was_written.wait(60)
        return link(code)

    @om.op
    def lengthy(x: om.Tensor):
        return x * 20270101

    monkeypatch.setattr(driver, "link", slow_link)
    assert lengthy(np.ones(1)) == 20270101
    *_, last, erased, rest = terminal.getvalue().split("\r")
    assert last.startswith("opsmith: compiling lengthy, ") and "machine code" in last
    assert erased == " " * len(last) and not rest


def test_an_error_erases_the_line_too(monkeypatch):
    terminal = use(monkeypatch, Terminal(), 0)
    with pytest.raises(KeyboardInterrupt), progress.shown("a" * 1000):
        assert terminal.was_written.wait(60)
        raise KeyboardInterrupt
    first, *_, erased, _ = terminal.getvalue().split("\r")
    assert len(first) < 1000 and erased.isspace()


@pytest.mark.parametrize(("stream", "seconds"), [(Terminal, 1000), (io.StringIO, 0)])
def test_short_work_and_files_get_nothing(monkeypatch, stream, seconds):
    written = use(monkeypatch, stream(), seconds)
    with progress.shown("compiling"), progress.shown("a part"):
        threading.Event().wait(0.05)
    assert not written.getvalue()


def test_a_program_may_have_no_stderr(monkeypatch):
    use(monkeypatch, None, 0)
    with progress.shown("compiling"):
        assert "opsmith-progress" not in [thread.name for thread in threading.enumerate()]
