"""A long compilation shows a line on a terminal, and nothing anywhere else."""

import io
import os
import re
import select
import threading

import numpy as np
import pytest

import opsmith as om
from opsmith import progress
from opsmith.compiler import driver

DRAWN = re.compile(r"\x1b7\x1b\[\?7l(.*?)\x1b\[K\x1b\[\?7h\x1b8")


class Terminal:
    def __init__(self):
        self.screen, descriptor = os.openpty()
        self.stream, self.text = os.fdopen(descriptor, "w"), ""

    def wait_for(self, words):
        while words not in self.text:
            assert select.select([self.screen], [], [], 60)[0]
            self.text += os.read(self.screen, 4096).decode()

    def lines(self):
        """Each state of the line so far."""
        print("the end", file=self.stream, flush=True)
        self.wait_for("the end")
        assert DRAWN.sub("", self.text).strip() == "the end"
        return DRAWN.findall(self.text)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_TO_ERASE", 60)
    terminal = Terminal()
    with terminal.stream:
        yield terminal
    os.close(terminal.screen)


def test_a_long_compilation_is_shown_and_then_erased(terminal, monkeypatch, tmp_path):
    link = driver.link

    def slow_link(code):
        terminal.wait_for("machine code")
        return link(code)

    @om.op
    def lengthy(x: om.Tensor):
        return x * 3

    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("sys.stderr", terminal.stream)
    monkeypatch.setattr(driver, "link", slow_link)
    assert lengthy(np.ones(1)) == 3
    *_, last, erased = terminal.lines()
    assert last.startswith("opsmith: compiling lengthy, ") and not erased


def test_an_error_erases_the_line_too(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal.stream)
    with pytest.raises(KeyboardInterrupt), progress.shown("working"):
        terminal.wait_for("working")
        raise KeyboardInterrupt
    assert terminal.lines()[-1] == ""


def test_short_work_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal.stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    with progress.shown("compiling"), progress.shown("a part"):
        pass
    assert terminal.lines() == []


def test_only_a_capable_terminal_gets_a_thread(terminal, monkeypatch, tmp_path):
    def has_thread(stream):
        monkeypatch.setattr("sys.stderr", stream)
        with progress.shown("compiling"):
            return "opsmith-progress" in [thread.name for thread in threading.enumerate()]

    with open(tmp_path / "log", "w") as file:
        assert not any(map(has_thread, [None, io.StringIO(), file]))
    assert has_thread(terminal.stream)
    monkeypatch.setenv("TERM", "dumb")
    assert not has_thread(terminal.stream)
