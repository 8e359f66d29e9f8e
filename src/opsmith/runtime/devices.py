"""Devices, by the names that users give them."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from typing import Any

from .. import _native


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    native: _native.Device


CPU = Device("cpu", "cpu", _native.host_device())

_opened = {CPU.name: CPU}
_lock = threading.Lock()


def device_name(given: Any, label: str) -> str:
    """Its one spelling. `label` says whose argument it is."""
    text = str(given).strip().lower()
    if text in ("cpu", "cpu:0", "auto"):
        return CPU.name
    if match := re.fullmatch(r"ascend(?::([0-9]{1,4}))?", text):
        return f"ascend:{int(match[1] or 0)}"
    raise ValueError(f'{label} must be "cpu", "ascend", "ascend:n" or "auto", got {given!r}')


def find_device(given: Any, label: str) -> Device:
    name = device_name(given, label)
    if name not in _opened:
        with _lock:
            if name not in _opened:
                _opened[name] = _open_ascend(name, label)
    return _opened[name]


def device_of(native: _native.Device) -> Device:
    return next(device for device in list(_opened.values()) if device.native is native)


def _open_ascend(name: str, label: str) -> Device:
    from .acl import cann

    api, index = cann().api, int(name.partition(":")[2])
    if index >= (count := _native.count_ascend_devices(api)):
        raise ValueError(f"{label} is {name}, but the number of Ascend devices is {count}")
    return Device("ascend", name, _native.open_ascend_device(api, index))
