"""Which of NumPy's functions, and of its arrays' methods, an operator has."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..errors import Mistake

Function = TypeVar("Function", bound=Callable[..., Any])

BY_NAME: dict[str, Callable[..., Any]] = {}  # A name is as it follows `np.`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # by NumPy's own
METHODS: dict[str, Callable[..., Any]] = {}


def implements(names: str, methods: str = "") -> Callable[[Function], Function]:
    """Both are lists with spaces between. A name that this NumPy lacks is passed over."""

    def register(function: Function) -> Function:
        for name in names.split():
            BY_NAME[name] = checking_arguments(f"np.{name}", function)
            own: Any = np
            for part in name.split("."):
                own = getattr(own, part, None)
            if own is not None:
                FUNCTIONS[own] = BY_NAME[name]
        METHODS.update({name: checking_arguments(f".{name}", function) for name in methods.split()})
        return function

    return register


def checking_arguments(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **keywords: Any) -> Any:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            takes = ", ".join(signature.parameters)
            raise Mistake(f"in an operator, {name} {error}", f"It takes {takes}.") from None
        return function(*args, **keywords)

    return checked
