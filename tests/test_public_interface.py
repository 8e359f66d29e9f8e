"""What programs may rely on. A later release may add lines to the record, but never change one.

`python tests/test_public_interface.py` adds the lines that are new.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import typer
from support.headers import cpp_lines

import opsmith as om
from opsmith import cli
from opsmith.profiler.collection import options

RECORD = Path(__file__).with_name("public_interface.txt")
NOT_CALLED = "CacheInfo Const DType Model Operator Value".split()  # users only receive these
MODULES = ["", *".aclnn .distributed .jax .library .mstx .ops .simd .testing .torch".split()]


def signature_lines(name, function):
    """A line for each parameter, so that an optional one may be added."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return
    parameters = [p for p in parameters if p.name != "self" and not p.name.startswith("_")]
    required = [p for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name} needs {len(required)}"
    for position, p in enumerate(parameters):
        place = "keyword" if p.kind is p.KEYWORD_ONLY else position
        forms = {p.POSITIONAL_ONLY: "/", p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}
        default = "" if p.default is p.empty else re.sub(" at 0x.*", ">", f" = {p.default!r}")
        where = "" if p.kind is p.VAR_KEYWORD else f"{place}: "
        yield f"{name} takes {where}{forms.get(p.kind, p.name)}{default}"


def python_lines():
    yield from (f"opsmith.Tensor.{n}" for n in dir(om.tensor(np.ones(1))) if not n.startswith("_"))
    for suffix in MODULES:
        module = importlib.import_module(f"opsmith{suffix}")
        for name in module.__all__:
            value, full = getattr(module, name), f"opsmith{suffix}.{name}"
            yield full
            if callable(value) and not isinstance(value, om.DType) and name not in NOT_CALLED:
                yield from signature_lines(full, value)
            if inspect.isclass(value) and not issubclass(value, BaseException):
                for member in sorted({*dir(value), *getattr(value, "__dataclass_fields__", ())}):
                    if not member.startswith("_") and not hasattr(tuple, member):
                        yield f"{full}.{member}"
                        if inspect.isroutine(method := getattr(value, member, None)):
                            yield from signature_lines(f"{full}.{member}", method)


def mindspore_lines():
    """MindSpore is in an environment of its own, and this needs only a signature."""
    with mock.patch.dict(sys.modules, mindspore=mock.MagicMock(Tensor=object)):
        module = importlib.import_module("opsmith.mindspore")
    for name in module.__all__:
        yield f"opsmith.mindspore.{name}"
        yield from signature_lines(f"opsmith.mindspore.{name}", getattr(module, name))


def command_lines(command, name="opsmith"):
    yield f"$ {name}"
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"$ {name} {flag}" for flag in parameter.opts)
    for word, own in getattr(command, "commands", {}).items():
        yield from command_lines(own, f"{name} {word}")


def profiler_lines():
    """These commands read their own flags, as msprof does."""
    for word, own in ("profile", options._PROFILER_FLAGS), ("simulate", options._SIMULATOR_FLAGS):
        flags = [*options._SHARED_FLAGS, *own]
        yield from (f"$ opsmith {word} --{flag.replace('_', '-')}" for flag in flags)


def c_lines():
    """Each declaration of the C headers. Fields and enumerators have their positions."""
    for header in ("opsmith.h", "module.h"):
        path = Path(om.get_include(), "opsmith", header)
        command = ["gcc", "-fpreprocessed", "-dD", "-E", "-P", "-w", path]  # it drops the comments
        text = subprocess.check_output(command, text=True).replace("\\\n", "")
        yield from (" ".join(line.split()) for line in re.findall(r"(?m)^#define .*", text))
        text = re.sub(r"(?ms)^(static inline .*?\)) \{.*?^\}", r"\1;", text)
        text = " ".join(re.sub(r'(?m)^#.*|^extern "C" \{|^\}$', "", text).split())
        for head, body, tail in re.findall(r"([^;{]+)(?:\{(.*?)\}([^;]*))?;", text):
            title = " ".join(f"{head} {tail}".split())
            items = filter(None, map(str.strip, body.split(";" if ";" in body else ",")))
            yield from [f"{title} {k}: {item}" for k, item in enumerate(items)] or [title]


def interface():
    commands = *command_lines(typer.main.get_command(cli.app)), *profiler_lines()
    return {*python_lines(), *mindspore_lines(), *commands, *c_lines(), *cpp_lines()}


def test_nothing_was_changed_or_removed():
    assert sorted(set(RECORD.read_text().splitlines()) - interface()) == []


def test_whatever_is_new_was_meant_to_be_kept():
    assert sorted(interface() - set(RECORD.read_text().splitlines())) == []


if __name__ == "__main__":
    kept = RECORD.read_text().splitlines() if RECORD.exists() else []
    RECORD.write_text("".join(f"{line}\n" for line in sorted({*kept, *interface()})))
