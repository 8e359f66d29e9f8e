"""`om.Stream`."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from typing import Any

from .. import (
    _native,
    forks,  # noqa: F401 - its fork hook must be older than ours
)
from .devices import find_device, opened_devices


class Stream(_native.Stream):
    """A queue of launches, which a thread of its own runs in order."""

    __module__ = "opsmith"

    def __init__(self, device: Any = "cpu") -> None:
        self._device = find_device(device, "om.Stream: the device")
        super().__init__(self._device.native)

    @property
    def device(self) -> str:
        """The name of the device on which its launches run."""
        return self._device.name

    def synchronize(self) -> None:
        """Wait for every queued launch. Raise the first error that has not been raised yet."""
        if errors := self._finish():
            first, *others = errors
            for other in others:
                first.add_note(f"Later on this stream, {type(other).__name__}: {other}")
            raise first
        self._device.raise_mail()

    def __repr__(self) -> str:
        return f"om.Stream({self.device!r})"


def name_the_call(error: BaseException, operator: str, file: str, line: int) -> BaseException:
    """A queued launch's error is raised far from the line that asked for the launch."""
    return with_line(error, f"  in {operator}, called at {file}:{line}")


def with_line(error: BaseException, line: str) -> BaseException:
    if [type(arg) for arg in error.args] == [str] and str(error) == error.args[0]:
        error.args = (f"{error}\n{line}",)
    else:
        error.add_note(line)
    return error


@atexit.register
def _finish_at_exit() -> None:
    _native.finish_streams(isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))
    mailboxes = (device.gpu.mailbox for device in opened_devices() if device.gpu)
    mail = (mailbox.take() for mailbox in mailboxes if mailbox)
    for error in [*_native.take_failures(), *filter(None, mail)]:
        print("opsmith: a queued launch failed, and nothing waited for it:", file=sys.stderr)
        traceback.print_exception(error)


# A child has no thread to finish what its tensors are waiting for.
os.register_at_fork(before=lambda: _native.finish_streams(False))
