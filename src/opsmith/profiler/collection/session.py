"""The folder through which a collection's processes learn what to do, and leave their records."""

from __future__ import annotations

import ctypes
import fcntl
import json
import mmap
import secrets
import string
import time
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from ...runtime.installed import COLLECTOR
from ..machine import host_caches
from ..simulation.cpus import Cpu
from .options import Options

VARIABLE = "_OPSMITH_COLLECTION"  # native/runtime/observer.cpp reads it
RAW = ".collection"
TIME, SAMPLE, COUNT_BLOCKS, PROBE, FOLLOW_FLOW = 1, 2, 4, 8, 16
MOST_ACCESSES = 1 << 24
_DEVICES = 256
_claims: dict[Path, BinaryIO] = {}
_REPLAYS = ("kernel", "application", "range")


class Shared(ctypes.Structure):
    """The `Session` of native/profiler/session.h."""

    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in """passes replay skip count warm_up stops needs_range simulated_cores
            most_accesses line_bytes""".split()
        ),
        ("caches", ctypes.c_int64 * 6),
        ("kernel_name", ctypes.c_char * 1032),
        *((name, ctypes.c_int64) for name in ("is_closed", "wants_to_stop", "is_out_of_time")),
        *((name, ctypes.c_int64 * _DEVICES) for name in ("seen", "taken", "finished")),
    )


def passes_for(options: Options) -> list[int]:
    if options.simulates:
        return [FOLLOW_FLOW, PROBE]
    if options.metrics == ("BasicInfo",):
        return [TIME]
    return [TIME, SAMPLE, COUNT_BLOCKS, PROBE] + ([FOLLOW_FLOW] if options.predicts else [])


def make_root(output: str) -> Path:
    letters = "".join(secrets.choice(string.ascii_uppercase) for _ in range(16))
    root = Path(output, f"OPPROF_{time.strftime('%Y%m%d%H%M%S')}_{letters}")
    try:
        (root / RAW).mkdir(parents=True)
    except OSError as error:
        raise OSError(f"cannot write the profile in {output}: {error.strerror}") from None
    claim(root)
    return root


def claim(root: Path) -> None:
    """Until it is released, or this process ends, no other may finish the collection."""
    file = (root / RAW / "claim").open("wb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise RuntimeError(f"{root} is still being collected") from None
    except OSError:  # its file system has no locks
        pass
    _claims[root] = file


def release(root: Path) -> None:
    _claims.pop(root).close()


class Session:
    """One run of a program. In application replay there are several, each with its own pass."""

    def __init__(self, root: Path, options: Options, passes: int, cpu: Cpu | None) -> None:
        """`cpu` is the one whose time is to be predicted."""
        self.folder, caches, cores = root / RAW, host_caches(), 0
        if cpu and options.simulates:
            caches = cpu.caches_of(cores := cpu.cores_to_use())
        if not (library := self.folder / "collector.so").exists():
            library.symlink_to(COLLECTOR)
        settings = {"options": asdict(options), "caches": caches, "cpu": cpu and asdict(cpu)}
        (self.folder / "settings.json").write_text(json.dumps(settings | {"cores": cores}))
        wanted = Shared(
            passes,
            _REPLAYS.index(options.replay_mode),
            options.launch_skip_before_match,
            options.launch_count,
            options.warm_up,
            options.kill,
            options.mstx,
            cores,
            MOST_ACCESSES,
            caches.line_bytes,
            tuple(number for level in caches.levels for number in level),
            options.kernel_name.encode(),
        )
        (path := self.folder / "session").unlink(missing_ok=True)  # a straggler keeps the last
        path.write_bytes(wanted)
        with path.open("r+b") as file:
            self.shared = Shared.from_buffer(mmap.mmap(file.fileno(), 0))

    def close(self) -> None:
        self.shared.is_closed = 1


def launches_seen(folder: Path) -> int:
    return sum(Shared.from_buffer_copy((folder / "session").read_bytes()).seen)
