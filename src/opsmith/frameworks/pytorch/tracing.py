"""A registered call as a node of Dynamo's graph or of torch.fx.symbolic_trace's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ...graph.calls import flattened
from ...language.dtypes import DType
from .definition import definitions
from .schema import remember

_remember = torch.compiler.assume_constant_result(remember)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_untraced(name: str, /, *args: Any, **keywords: Any) -> Any:
    """Dynamo compiles none of it. torch.fx gets here when it traces a traced module again."""
    if (proxy := proxy_among(args, keywords)) is not None:
        return record(proxy.tracer, name, args, keywords)
    if name not in definitions:
        raise RuntimeError(f"this program calls {name}: give it to opsmith.torch.register first")
    return definitions[name].call(args, keywords)


# Dynamo does not look inside this, and so never takes a graph from its caches that was made with
# another gradient rule. The later stages trace through it to the operator.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, /, *args: Any, **keywords: Any) -> Any:
    return call_untraced(name, *args, **keywords)


@torch.fx.node.has_side_effect  # type: ignore[untyped-decorator]
def update(name: str, /, *args: Any, **keywords: Any) -> Any:
    """A node that stays in its graph even if nothing reads its result."""
    return call(name, *args, **keywords)


def for_a_graph(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([for_a_graph(item) for item in value])
    if type(value) is range:
        return list(value)
    if isinstance(value, DType):
        return getattr(torch, value.name)
    return f"@{id(value)}" if callable(value) and _remember(value) else value


def holds_data(value: Any) -> bool:
    """Dynamo takes even a NumPy scalar for a tensor, whose value it does not know."""
    if type(value) in (tuple, list):
        return any(holds_data(item) for item in value)
    return isinstance(value, (torch.Tensor, np.ndarray, np.generic))


def proxy_among(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    given = flattened([*args, *keywords.values()])
    return next((value for value in given if isinstance(value, torch.fx.Proxy)), None)


def record(tracer: Any, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Without types, nothing tells which overload serves or how many results it has."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return value if isinstance(value, torch.fx.Proxy) else for_a_graph(value)

    target = call if definitions[name].kernels.is_pure else update
    args, keywords = torch.fx.node.map_aggregate((args, keywords), plain)
    return tracer.create_proxy("call_function", target, (name, *args), keywords, name)
