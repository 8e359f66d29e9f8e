"""`om.aclnn.bind`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from .. import _native
from ..frontend.annotations import signature_of
from ..frontend.definition import NO_DEFAULT
from ..ir.types import TYPES
from ..language.dtypes import DTYPES, element_type
from ..runtime.operator import Operator
from ..runtime.tensor_type import TensorType
from . import words
from .backend import device_kind
from .foreign import ForeignOperator, ForeignParameter, ForeignVariant, python_names
from .lookup import Search
from .prototype import CParameter, parse_prototype

Rule = Callable[..., Any]

_INPUT, _UPDATED, _MAYBE_UPDATED, _OUTPUT = range(4)  # as in native/extensions/operators.h


def bind(
    prototype: str,
    outputs: Mapping[str, Rule] | None = None,
    *,
    updates: Iterable[str] = (),
    backend: str | None = None,
) -> Operator:
    """An operator from the text of an aclnn `GetWorkspaceSize` prototype.

    `outputs` has a rule for each output. It takes, by name, whichever of the other arguments it
    needs, with tensors as `TensorType`s, and gives a `TensorType`. `updates` names the tensors that
    are changed in place, if their names do not end in `Ref`.
    """
    owner = "om.aclnn.bind"
    if not isinstance(prototype, str):
        raise TypeError(f"{owner}: the prototype must be text, got {type(prototype).__name__}")
    rules = {} if outputs is None else outputs
    if not isinstance(rules, Mapping) or not all(map(callable, rules.values())):
        raise TypeError(f'{owner}: outputs must be like {{"out": function}}, got {outputs!r}')
    kind = device_kind(backend, owner, ("CPU", "Ascend"))
    try:
        name, declared = parse_prototype(prototype)
    except ValueError as error:
        raise ValueError(f"{owner}: {error}") from None
    parameters = dict(zip(python_names((p.name for p in declared), name), declared, strict=True))
    updated = [updates] if isinstance(updates, str) else [*updates]
    roles = _roles(name, parameters, rules, updated)

    search = Search(kind)
    if isinstance(found := search(name), bytes):
        raise RuntimeError(f"{owner}: {found.decode(errors='replace')}")
    inputs = [
        ForeignParameter(key, p.letters, None if _is_optional(p) else NO_DEFAULT)
        for key, p in parameters.items()
        if roles[key] != _OUTPUT
    ]
    results = {key: p for key, p in parameters.items() if roles[key] == _OUTPUT}
    variant = _BoundVariant(name, _Inference(name, [p.name for p in inputs], results, rules))
    described = [(roles[key], p.letters) for key, p in parameters.items()]
    _native.load_binding(variant, name, described, variant.infer, _native.Finder(search))
    operator = ForeignOperator(variant, inputs, kind, f"The aclnn operator {name}.", "aclnn")
    operator._rule = variant.infer.types
    operator._origin = partial(bind, prototype, dict(rules), updates=updated, backend=backend)
    return operator


def _is_optional(parameter: CParameter) -> bool:
    return parameter.name.endswith("Optional") and parameter.letters[0] == "?"


def _roles(
    name: str, parameters: dict[str, CParameter], rules: Mapping[str, Rule], updates: list[str]
) -> dict[str, int]:
    tensors = [key for key, p in parameters.items() if "T" in p.letters]
    for key in [*rules, *updates]:
        if key not in tensors:
            raise ValueError(f"{name} has no tensor named {key!r}; it has {', '.join(tensors)}")
        if key in rules and key in updates:
            raise ValueError(f"{name}: `{key}` cannot be in both outputs= and updates=")
    roles = dict.fromkeys(parameters, _INPUT)
    for key in tensors:
        stem = key.removesuffix("Optional")
        # `const` alone does not tell: some outputs have it.
        is_named_out = re.search(r"(^out|Out|_out)$", stem)
        if key in rules:
            roles[key] = _OUTPUT
        elif key in updates or stem.endswith("Ref"):
            roles[key] = _UPDATED
        elif is_named_out and _is_optional(parameters[key]):
            roles[key] = _OUTPUT
        elif is_named_out or not (parameters[key].is_const or rules):
            raise ValueError(
                f"{name} writes `{key}`: give its rule in outputs=, or name it in updates=. If it "
                "only reads it, give it another name in the prototype, and make it const"
            )
        elif not parameters[key].is_const:
            roles[key] = _MAYBE_UPDATED
    if set(roles.values()) <= {_INPUT}:
        raise ValueError(f"{name} would write nothing: give outputs= or updates=")
    return roles


class _Inference:
    """The native side calls this once for each set of shapes, dtypes and other arguments."""

    def __init__(
        self,
        name: str,
        inputs: list[str],
        outputs: dict[str, CParameter],
        rules: Mapping[str, Rule],
    ) -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self.rules = {key: (rule, self._wanted(key, rule)) for key, rule in rules.items()}
        self.is_tuple = len(rules) > 1 or any("[" in outputs[key].letters for key in rules)

    def _wanted(self, key: str, rule: Rule) -> list[str]:
        declared = signature_of(rule, follow_wrapped=True).parameters.values()
        for p in declared:
            is_required = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            if is_required and (p.name not in self.inputs or p.kind is p.POSITIONAL_ONLY):
                raise TypeError(
                    f"{self.name}: the rule for `{key}` takes `{p.name}`, but it is given these by "
                    f"name: {', '.join(self.inputs)}"
                )
        if any(p.kind is p.VAR_KEYWORD for p in declared):
            return self.inputs
        return [p.name for p in declared if p.name in self.inputs]

    def types(self, **arguments: Any) -> list[Any]:
        rules = (self.rules[key] for key in self.outputs if key in self.rules)
        answers = (rule(**{name: arguments[name] for name in wanted}) for rule, wanted in rules)
        return [answer for answer in answers if answer is not None]

    def __call__(self, data: bytes, layouts: list[Any]) -> tuple[list[int], list[Any], bool]:
        tensors = (TensorType(DTYPES[TYPES[dtype]], shape) for dtype, shape, _ in layouts)
        arguments = dict(zip(self.inputs, words.decode(data, tensors), strict=True))
        found: list[int] = []
        types: list[TensorType] = []
        for key, parameter in self.outputs.items():
            rule, wanted = self.rules.get(key, (lambda: None, []))
            answer = rule(**{name: arguments[name] for name in wanted})
            is_list = "[" in parameter.letters
            if answer is None and _is_optional(parameter):
                found += [ord("?"), ord("[" if is_list else "T")]
                continue
            items = list(answer) if is_list and isinstance(answer, list | tuple) else [answer]
            if not all(isinstance(item, TensorType) for item in items) or (
                is_list and items == [answer]
            ):
                expected = "a list of om.TensorTypes" if is_list else "an om.TensorType"
                raise TypeError(
                    f"{self.name}: the rule for `{key}` must give {expected}, got {answer!r}"
                )
            if is_list:
                found += [ord("["), ord("T"), len(items)]
            found += [ord("T")] * len(items)
            types += items
        return found, [(TYPES.index(element_type(t.dtype)), t.shape) for t in types], self.is_tuple


class _BoundVariant(ForeignVariant):
    def __init__(self, name: str, infer: _Inference) -> None:
        super().__init__(name)
        self.infer = infer  # which the native side borrows
