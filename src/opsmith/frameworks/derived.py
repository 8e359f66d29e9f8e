"""The derived operators of one call, as every framework uses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..runtime.derivatives import definition_for, derived
from ..runtime.operator import Operator
from .arguments import Values, tensor_parameters

Launch = Callable[[Operator, Values], Sequence[Any]]  # It gives all the results, unnested.


def has_derivatives(operator: Operator, is_reverse: bool) -> bool:
    """Whether they are derived. One of the library's rules is only a faster way in reverse."""
    rule = operator._gradient_rule
    is_free = rule is None or (not is_reverse and getattr(rule, "is_exact", False))
    return is_free and operator._differentiable() is not None


class Derivatives:
    """`wanted` has positions among the call's tensors."""

    def __init__(
        self, operator: Operator, values: Values, wanted: Sequence[int], launch: Launch
    ) -> None:
        self._operator, self._launch = operator, launch
        places = [
            (k, item)
            for k in tensor_parameters(operator)
            if values[k] is not None
            for item in range(len(values[k]) if isinstance(values[k], list | tuple) else 1)
        ]
        self._wanted = tuple(places[position] for position in wanted)
        # A model's constants follow its inputs.
        parameters = definition_for(operator, "a framework").parameters
        self._hidden = [parameter.default for parameter in parameters[len(values) :]]

    def _call(self, kind: str, options: tuple[Any, ...], values: Values, *own: Any) -> list[Any]:
        operator = derived(self._operator, kind, self._wanted, True, *options)
        return list(self._launch(operator, [*values, *self._hidden, *map(list, own)]))

    def run(
        self, values: Values, widest: int = 8
    ) -> tuple[list[Any], list[Any], Callable[[int], bool]]:
        """Gives the outputs, what `pull` must be given, and which of the tensors that reads."""
        from ..autodiff.derivations import Receipt

        *results, empty = self._call("Run", (widest,), values)
        receipt = Receipt(*empty.shape[1:])
        outputs, extra = results[: receipt.outputs], results[receipt.outputs :]
        return outputs, [*receipt.saved_among(outputs), *extra, empty], receipt.reads

    def pull(self, values: Values, kept: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Each output has a cotangent or None. If nothing was kept, it makes the run again."""
        given = {k: own for k, own in enumerate(cotangents) if own is not None}
        return self._call("Pullback", (tuple(given),), values, kept, given.values())

    def push(self, values: Values, tangents: Sequence[Any]) -> list[Any]:
        return self._call("Pushforward", (), values, tangents)

    def batch(self, values: Values) -> list[Any]:
        """The wanted tensors have a first axis of items, and so do the results."""
        return self._call("Batch", (), values)
