"""A call as a functional framework makes it: native/frameworks/site.h is the other side."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from .. import _native
from ..extensions import words
from ..ir.types import I64, Kind, Type
from ..runtime.operator import Operator, Outline
from ..runtime.tensor_type import TensorType
from .arguments import Values, as_call, tensors_in

T = TypeVar("T")

# What plan is told of a scalar that only the run will give; the first that it accepts.
_SAMPLES = 1, 0.5, 0, 2, -1, 64, 1e-3
# A site's number is random, so that a program that another process compiled finds none.
_numbers: dict[object, int] = {}


class Unknown(NamedTuple):
    """A scalar argument that comes as a tensor of rank 0, or as two if it is complex."""

    kind: Kind


class Site(NamedTuple):
    ticket: list[int]
    updated: list[int]  # the positions of the tensors whose new values are the first results
    types: list[TensorType]  # of all the results
    returned: list[int]  # what the caller gets, as positions among the results and then the tensors
    is_tuple: bool  # of a direct call's result


def returned_positions(outline: Outline, updated: Sequence[int]) -> list[int]:
    """Each updated tensor that the operator does not return itself, and then its own results."""
    count = len(updated) + outline.same_as.count(-1)
    fresh = iter(range(len(updated), count))
    own = [
        next(fresh) if same < 0 else updated.index(same) if same in updated else count + same
        for same in outline.same_as
    ]
    return [k for k in range(len(updated)) if k not in own] + own


def scalar_type(parameter: Any) -> Type | None:
    """None if the parameter cannot take a number that is not known yet."""
    if parameter.kind != "foreign":
        return parameter.type if parameter.kind == "scalar" else None
    letter = parameter.letters.lstrip("?")
    return I64 if letter == "S" else words.NUMBERS.get(letter)


def _sampled(values: Values, sample: float) -> Values:
    kinds: tuple[Any, ...] = bool, int, float, complex
    return [kinds[v.kind](sample) if isinstance(v, Unknown) else v for v in values]


def with_samples(values: Values, plan: Callable[[Values], T]) -> Iterator[T]:
    """What `plan` gives for each sample of the unknown scalars. It must accept one."""
    failures = []
    samples = _SAMPLES[: None if any(isinstance(v, Unknown) for v in values) else 1]
    for sample in samples:
        try:
            yield plan(_sampled(values, sample))
        except Exception as error:
            failures.append(error)
    if len(failures) == len(samples):
        raise failures[0]


def _given(operator: Operator, values: Values) -> Iterator[tuple[int, bool, int, int]]:
    """Each goes in the word that changes with it."""
    zeros = _sampled(values, 0)
    base = operator._encode(*as_call(operator, zeros))
    for k, (parameter, value) in enumerate(zip(operator._declared, values, strict=True)):
        if not isinstance(value, Unknown):
            continue
        type = scalar_type(parameter)
        limits = (type.lowest, type.highest) if type and type.is_int else (0, 1)
        for one in _sampled([value], 1) + ([1j] if value.kind is Kind.COMPLEX else []):
            other = operator._encode(*as_call(operator, [*zeros[:k], one, *zeros[k + 1 :]]))
            (word,) = (at for at, own in enumerate(base) if own != other[at])
            yield word, other[word] != 1, *limits


def site_for(operator: Operator, values: Values) -> Site:
    """Tensors are given as their types. This compiles, with the globals as they are now."""
    plans = with_samples(values, lambda own: (operator._outline(*as_call(operator, own)), own))
    (outline, sampled), tensors = next(plans), tensors_in(operator, values)
    if any(isinstance(size, str) for type in outline.types for size in type.shape):
        raise TypeError(
            f"{operator.name}: the size of a result depends on data, and this framework needs it "
            "beforehand. Pass size= to register, which pads such results with zeros to that size"
        )
    updated = [k for k, access in enumerate(outline.access) if access]
    layout = tuple((len(tensor.shape), k in updated) for k, tensor in enumerate(tensors))
    key = outline.variant, layout, tuple(_given(operator, values))
    if key not in _numbers:
        _native.add_site(number := secrets.randbits(63), *key)
        _numbers[key] = number
    fresh = [type for type, same in zip(outline.types, outline.same_as, strict=True) if same < 0]
    return Site(
        [_numbers[key], *operator._encode(*as_call(operator, sampled))],
        updated,
        [*(tensors[k] for k in updated), *fresh],
        returned_positions(outline, updated),
        outline.is_tuple,
    )
