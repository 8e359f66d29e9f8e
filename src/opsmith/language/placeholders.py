"""How run-time values appear to the users' code that Python itself runs, such as a property."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

from .errors import Mistake
from .machine import running_machine


@cache  # The tracer asks at each `isinstance` that a number or an array fails.
def is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("numpy", "opsmith")


def _runs_users_code(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name in ("__instancecheck__", "isscalar"):
        frame = frame.f_back  # These test a type on their caller's behalf.
    return bool(frame and is_users(frame.f_globals.get("__name__")))


def posing_as(class_in_python: Callable[[Any], type]) -> Any:
    """A `__class__`, by which `isinstance` in users' code takes a value for what it stands for."""

    def own_class(value: Any) -> type:
        poses = running_machine() and _runs_users_code(sys._getframe(1))
        return class_in_python(value) if poses else type(value)

    return property(own_class)


def noted(error: Mistake) -> Mistake:
    if machine := running_machine():
        machine.placeholder_errors += (error,)
    return error


def refuse_hidden_mistakes() -> None:
    """Code that has caught a placeholder's error has gone on along a path that Python would not."""
    if (machine := running_machine()) and (raised := machine.placeholder_errors):
        machine.placeholder_errors = ()
        if any(e.__traceback__ and _runs_users_code(e.__traceback__.tb_frame) for e in raised):
            raise Mistake(
                "this code needs a run-time value while it is compiled, and catches that error",
                "Remove the `try`, and test the condition with `if`.",
            )
