"""An operator's text as it is written, with parameters that are added when they are needed."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

_INTEGERS = ["int32", "int32", "int32", "int64", "int16", "int8", "uint8"]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    dtype: str
    is_exact: bool = True  # Rounding has not touched it, so a branch may depend on it.

    @property
    def is_real(self):
        return self.dtype.startswith("float")


def as_tuple(items):
    return f"({''.join(f'{item}, ' for item in items).rstrip()})"


class Writer:
    """The outermost operator, whose `arguments` are values."""

    def __init__(self, dice):
        self.dice = dice
        self.real = dice.choice([None, None, "float32", "float32", "float64"])
        # The error of a real sum depends on the lanes, so the reference has to know them.
        self.lanes = dice.choice([2, 4, 8, 16, 8 if self.real else "om.simd.width(om.int32)"])
        self.serials, self.callees = count(), []
        self.start("operator")

    def start(self, name):
        self.title, self.is_strict = name, self.dice.chance(0.25)
        self.annotations, self.arguments = {}, {}
        self.prologue, self.lines, self.depth = [], [], 1

    def name(self, prefix):
        return f"{prefix}{next(self.serials)}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, header):
        """Without a header, the lines stay in the block that is open."""
        depth = self.depth
        if header:
            self.line(header)
            self.depth += 1
        yield
        self.depth = depth

    def let(self, prefix, text):
        name = self.name(prefix)
        self.line(f"{name} = {text}")
        return name

    def parameter(self, prefix, annotation, argument):
        name = self.name(prefix)
        self.annotations[name], self.arguments[name] = annotation, argument
        return name

    def scalar(self, annotation, value):
        return self.parameter("s", annotation, value)

    def run_time_scalar(self, annotation, value):
        """Unlike `scalar`, this is never a literal in a caller."""
        return self.scalar(annotation, value)

    def size(self, value, otherwise=None):
        """The text of a number, which may be fixed or left until run time."""
        kind = self.dice.random()
        if kind < 0.4:
            return str(value)
        if kind < 0.85 and otherwise:
            return otherwise
        name = self.scalar("int", value)
        return f"om.static({name})" if value >= 0 and self.dice.chance(0.15) else name

    def any_dtype(self):
        if self.real and self.dice.chance(0.75):
            return "float16" if self.real == "float32" and self.dice.chance(0.1) else self.real
        return self.dice.choice(_INTEGERS)

    def input(self, shape, dtype, is_mutable=False, around=0):
        """A new tensor parameter, some of whose sizes may be fixed."""
        dice, is_real = self.dice, dtype.startswith("float")
        array = dice.laid_out(np.array(dice.nonzero(shape, dtype) + around, dtype))
        if is_mutable:
            name = self.parameter("x", "om.MutableTensor", array)
        else:
            name = self.parameter("x", "om.Tensor", dice.with_repeats(array))
        share = dice.choice([0, 0, 0.5])
        for axis, size in enumerate(shape):
            if dice.chance(share):
                text = f"{name}.shape[{axis}]"
                fixed = dice.choice([f"assert {text} == {size}", f"_ = om.static({text})"])
                self.prologue.append("    " + fixed)
        return Tensor(name, shape, dtype, is_exact=not (is_real and is_mutable))

    def text(self, results):
        parameters = ", ".join(f"{name}: {kind}" for name, kind in self.annotations.items())
        head = [f"@om.op(strict={self.is_strict})", f"def {self.title}({parameters}):"]
        last = f"    return {as_tuple(result.name for result in results)}"
        return "\n".join([*head, *self.prologue, *self.lines, last, ""])


class Callee(Writer):
    """An operator that another calls. Its `arguments` are text, and it asks the caller for them."""

    def __init__(self, caller):
        vars(self).update(vars(caller))
        self.caller = caller
        self.start(caller.name("inner"))

    def take(self, tensor, is_mutable=False):
        annotation = "om.MutableTensor" if is_mutable else "om.Tensor"
        return replace(tensor, name=self.parameter("x", annotation, tensor.name))

    def scalar(self, annotation, value):
        given = self.dice.choice([annotation, type(value).__name__, None])
        argument = self.caller.scalar(given, value) if given else repr(value)
        return self.parameter("s", annotation, argument)

    def run_time_scalar(self, annotation, value):
        return self.parameter("s", annotation, self.caller.run_time_scalar("int", value))

    def size(self, value, otherwise=None):
        return str(value) if self.dice.chance(0.4) else otherwise or self.scalar("int", value)

    def input(self, shape, dtype, is_mutable=False, around=0):
        return self.take(self.caller.input(shape, dtype, is_mutable, around), is_mutable)
