"""msprof's `--config` file: one operator, and the files that hold its inputs."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ... import _native
from ...ir.evaluate import numpy_dtype
from ...ir.types import TYPES
from ...runtime.os_text import to_os
from ..formats.text import read_json

_MOST_BYTES, _MOST_ELEMENTS, _MOST_RANK = 1 << 20, 1 << 40, 16
_MAGIC = re.compile("RT_DEV_BINARY_MAGIC_ELF(_AIVEC|_AICUBE)?", re.IGNORECASE)
_KEYS = "kernel_name kernel_path blockdim mode device_id device tiling_key magic test_cases".split()
_PARAMETER_KEYS = "param_type name type shape data_path value value_range".split()
_ASCEND_MACHINE, _LINE = 0x1029, 64
_DTYPES = {str(type): type for type in TYPES}
_DTYPES |= {"float": _DTYPES["float32"], "double": _DTYPES["float64"], "half": _DTYPES["float16"]}
NO_VALUE = ...


@dataclass
class Parameter:
    """An input with no file is absent if it may be, and otherwise zeros."""

    name: str
    is_output: bool
    dtype: Any = None
    shape: tuple[int, ...] = ()
    file: Path | None = None
    value: Any = NO_VALUE
    number_type: Any = None  # of a scalar, if it is stated

    def array(self) -> np.ndarray[Any, Any]:
        """It starts on a cache line, so that each run of a case is alike."""
        memory = np.zeros(math.prod(self.shape) * self.dtype.itemsize + _LINE, np.uint8)
        own = memory[-memory.ctypes.data % _LINE :][: memory.size - _LINE]
        array: np.ndarray[Any, Any] = own.view(self.dtype).reshape(self.shape)
        if self.file is None:
            array[...] = 0 if self.value is NO_VALUE else self.value
        else:
            with self.file.open("rb") as file:
                file.readinto(own.data)
        return array


@dataclass
class Case:
    name: str
    path: Path
    is_library: bool
    threads: int
    device: str
    parameters: list[Parameter]


class _Object:
    def __init__(self, given: Any, label: str) -> None:
        if not isinstance(given, dict):
            raise ValueError(f"{label} must be a JSON object")
        self.label = label
        self.items = {key.strip().lower(): value for key, value in given.items()}

    def allow(self, keys: Collection[str]) -> None:
        for key in self.items.keys() - set(keys):
            if nearest := difflib.get_close_matches(key, keys, 1, 0.8):  # others are remarks
                raise ValueError(f"{self.label} has the key {key}; did you mean {nearest[0]}?")

    def refusal(self, key: str, rule: str) -> ValueError:
        if key not in self.items:
            return ValueError(f"{self.label} needs {key}, which is {rule}")
        return ValueError(f"{self.label}: {key} must be {rule}; got {self.items[key]!r:.80}")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.items.get(key, default)
        if not (isinstance(value, str) and value.strip() and value.strip().isprintable()):
            raise self.refusal(key, "a line of text")
        return value.strip()

    def number(self, key: str, least: int, most: int) -> int:
        value = _whole(self.items.get(key, least))
        if value is None or not least <= value <= most:
            raise self.refusal(key, f"a whole number from {least} to {most}")
        return value

    def file(self, key: str, folder: Path) -> Path:
        """A path from Windows may have backslashes."""
        for text in self.text(key), self.text(key).replace("\\", "/"):
            try:
                if (path := folder / Path(to_os(text)).expanduser()).is_file():
                    return path
            except (OSError, RuntimeError):
                break
        raise ValueError(f"{self.label}: there is no file {folder / self.text(key)!s:.300}")


def _whole(value: Any) -> int | None:
    found = re.fullmatch(r"\s*([0-9]{1,20})(\.0)?\s*", str(value))
    return int(found[1]) if found else None


def read_case(path: Path, mode: str) -> Case:
    case, folder = _Object(read_json(path, _MOST_BYTES, float), str(path)), path.absolute().parent
    case.allow(_KEYS)
    if case.text("mode", mode).lower() != mode:
        other = (
            "`opsmith simulate` takes ca"
            if mode == "onboard"
            else "`opsmith profile` takes onboard"
        )
        raise case.refusal("mode", f"{mode} ({other})")
    if "magic" in case.items and not _MAGIC.fullmatch(case.text("magic")):
        raise case.refusal("magic", "RT_DEV_BINARY_MAGIC_ELF, alone or with _AIVEC or _AICUBE")
    name, kernel = case.text("kernel_name"), case.file("kernel_path", folder)
    is_library = _is_library(kernel)
    if case.number("tiling_key", 0, 1 << 64):
        raise ValueError(f"{path}: tiling_key chooses among the kernels of an Ascend binary")
    device, index = case.text("device", "cpu").lower(), case.number("device_id", 0, 255)
    if device == "cpu" and index:
        raise case.refusal("device_id", '0, unless "device" names a kind of GPU')
    cases = case.items.get("test_cases")
    if not (isinstance(cases, list) and len(cases) == 1):
        raise case.refusal("test_cases", "a list of exactly one case")
    only = _Object(cases[0], f"{path}: the case")
    if not isinstance(described := only.items.get("param_desc"), list):
        raise only.refusal("param_desc", "a list with an entry for each argument")
    entries = (_Object(entry, f"{path}: parameter {k}") for k, entry in enumerate(described, 1))
    parameters = list(filter(None, (_parameter(entry, folder) for entry in entries)))
    threads = case.number("blockdim", 1, _native.MAX_THREADS)
    place = device if device in ("cpu", "auto") or ":" in device else f"{device}:{index}"
    return Case(name, kernel, is_library, threads, place, parameters)


def _is_library(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(20)
    kind, machine = (int.from_bytes(start[at : at + 2], "little") for at in (16, 18))
    is_elf, is_shared = start.startswith(b"\x7fELF"), kind == 3
    if (is_elf and machine == _ASCEND_MACHINE) or (path.suffix.lower() == ".o" and not is_elf):
        raise ValueError(
            f"{path} is an Ascend binary, which runs only on that silicon. kernel_path must name a "
            "Python file, a package or an exported library."
        )
    if is_elf and not is_shared:
        raise ValueError(
            f"{path} is an object file, and an Ascend binary cannot run here. For an exported "
            "operator, name the library that `opsmith export --shared` makes."
        )
    return is_elf


def _parameter(entry: _Object, folder: Path) -> Parameter | None:
    role = entry.text("param_type").lower()
    if role == "workspace":
        return None  # the operator's plan says how much it needs
    if role in ("tiling", "fftsaddr"):
        raise ValueError(f"{entry.label}: only an Ascend binary takes a {role} argument")
    if role not in ("input", "output"):
        raise entry.refusal("param_type", "input, output or workspace")
    entry.allow(_PARAMETER_KEYS)
    parameter = Parameter(entry.text("name", "?"), role == "output")
    parameter.value = entry.items.get("value", NO_VALUE)
    if parameter.value is not NO_VALUE and "shape" not in entry.items:
        if "type" in entry.items and isinstance(parameter.value, int | float):
            parameter.number_type = _DTYPES.get(entry.text("type").lower())
        return parameter
    if (type := _DTYPES.get(entry.text("type").lower())) is None:
        raise entry.refusal("type", f"one of {', '.join(map(str, TYPES))}")
    given = entry.items.get("shape")
    sizes = [_whole(size) or 0 for size in given] if isinstance(given, list) else [0]
    if len(sizes) > _MOST_RANK or not 0 < math.prod(sizes) <= _MOST_ELEMENTS:
        raise entry.refusal(
            "shape", f"a list of up to {_MOST_RANK} sizes above 0, for up to 2**40 elements"
        )
    parameter.dtype, parameter.shape = numpy_dtype(type), tuple(sizes)
    if not isinstance(parameter.value, int | float) and parameter.value is not NO_VALUE:
        raise entry.refusal("value", "a number, as it fills a tensor")
    if (
        type.is_int
        and parameter.value is not NO_VALUE
        and not type.lowest <= parameter.value <= type.highest
    ):
        raise entry.refusal("value", f"a number that {type} holds")
    has_file = (
        role == "input"
        and parameter.value is NO_VALUE
        and entry.items.get("data_path", "") is not None
    )
    if has_file and entry.text("data_path").lower() != "null":
        parameter.file = entry.file("data_path", folder)
        found, wanted = parameter.file.stat().st_size, math.prod(sizes) * type.size
        if found != wanted:
            raise ValueError(
                f"{parameter.file} has {found} bytes, but {type}{sizes} takes {wanted}"
            )
    return parameter
