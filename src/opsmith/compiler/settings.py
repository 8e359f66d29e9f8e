"""The environment variables. Each is read when it is needed."""

from __future__ import annotations

import os
from pathlib import Path

from .. import _native
from ..forks import COMPILER_LOCK

_WORDS = {"": 0, "false": 0, "no": 0, "off": 0, "true": 1, "yes": 1, "on": 1}


def _level(name: str) -> int:
    text = os.environ.get(name, "").strip().lower()
    if text not in _WORDS and not text.isdecimal():
        raise ValueError(f"{name} must be a number such as 0 or 1, got {os.environ[name]!r}")
    return _WORDS[text] if text in _WORDS else int(text)


def interpreting() -> bool:
    return _level("OPSMITH_INTERPRET") > 0


def debug_level() -> int:
    return _level("OPSMITH_DEBUG")


def thread_count() -> int:
    text, most = os.environ.get("OPSMITH_NUM_THREADS", "").strip(), _native.MAX_THREADS
    if text and not (text.isascii() and text.isdecimal() and 1 <= int(text) <= most):
        raise ValueError(f"OPSMITH_NUM_THREADS must be a number from 1 to {most}, got {text!r}")
    return _native.configured_threads()


def cache_folder() -> Path:
    if chosen := os.environ.get("OPSMITH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    with COMPILER_LOCK:
        import platformdirs

    return platformdirs.user_cache_path("opsmith")
