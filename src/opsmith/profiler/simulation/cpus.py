"""What the simulator knows of a CPU."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any

from ...compiler import settings
from ..machine import Caches
from .mca import Core

OUTER_LEVELS = "l2", "l3", "memory"
# In nanoseconds for each. The first three kinds are for a cache line at one level.
COSTS = (
    *(f"{level}_{kind}" for kind in ("read", "write", "scattered") for level in OUTER_LEVELS),
    *(f"{level}_latency" for level in OUTER_LEVELS),  # beyond L1's
    *"streamed split_read split_write cycle port_cycle branch_miss region".split(),
    *"gather scatter atomic division store".split(),  # what llvm-mca may take too lightly
)
USUAL_OVERLAP, USUAL_WINDOW = 3.0, 256
_LINE = 64
_USUAL_REGION_NS, _USUAL_LANE_CYCLES, _USUAL_ATOMIC_CYCLES = 1500, 2, 18


@dataclass(frozen=True)
class Cpu:
    name: str
    part: str
    target: str  # ours
    model: str  # llvm-mca's
    cores: int
    cores_sharing_l3: int
    line_bytes: int
    levels: list[tuple[int, int]]  # sets and ways
    window: int  # instructions in flight
    overlap: float  # computing and moving data combine as a norm with this exponent
    costs: dict[str, tuple[float, float]]  # with one core at work, and with all
    fma_cycles: float = 0  # see Core

    @property
    def core(self) -> Core:
        return Core(self.target, self.model, self.fma_cycles)

    @property
    def megahertz(self) -> float:
        return 1000 / self.costs["cycle"][0]

    def costs_with(self, active: float) -> dict[str, float]:
        """A core is as fast as it is alone, until the cores meet the limit that they share."""
        share = active / self.cores
        return {name: max(alone, busy * share) for name, (alone, busy) in self.costs.items()}

    def caches_of(self, cores: int) -> Caches:
        """Linux spreads threads over the slices of L3, which are modelled as one."""
        slices = min(cores, -(-self.cores // self.cores_sharing_l3))
        *private, (sets, ways) = self.levels
        return Caches(self.line_bytes, [*private, (sets * slices, ways)])

    def cores_to_use(self) -> int:
        is_set = os.environ.get("OPSMITH_NUM_THREADS", "").strip()
        cores = settings.thread_count() if is_set else self.cores
        if cores > self.cores:
            raise ValueError(
                f"{self.name} has {self.cores} cores, and blockdim or OPSMITH_NUM_THREADS "
                f"asks for {cores}"
            )
        return cores


def _from_figures(name: str, known: dict[str, Any]) -> Cpu:
    """Published figures give reads and latencies. The other costs follow from those by rule."""
    cycle, (first, *latencies) = 1000 / known["megahertz"], known["latency_ns"]
    shared = _LINE * known["cores"] / known["socket_gb_s"]
    alone = {
        "cycle": cycle,
        "port_cycle": cycle,
        "branch_miss": known["branch_miss_cycles"] * cycle,
        "region": _USUAL_REGION_NS,
        "atomic": _USUAL_ATOMIC_CYCLES * cycle,
        "division": 0,
        "store": 0,
        "split_read": cycle,
        "split_write": 2 * cycle,
        **dict.fromkeys(("gather", "scatter"), _USUAL_LANE_CYCLES * cycle),
    }
    for level, rate, latency in zip(OUTER_LEVELS, known["core_gb_s"], latencies, strict=True):
        alone[f"{level}_read"], alone[f"{level}_write"] = _LINE / rate, _LINE / rate / 2
        alone[f"{level}_latency"] = latency - first
        alone[f"{level}_scattered"] = max(latency / known["parallel_misses"], _LINE / rate)
    alone["streamed"] = alone["memory_read"]
    is_shared = {"memory_read", "memory_write", "memory_scattered", "streamed"}
    costs = {name: (alone[name], shared if name in is_shared else alone[name]) for name in COSTS}
    sizes = zip(known["cache_kib"], known["cache_ways"], strict=True)
    levels = [(size * 1024 // _LINE // ways, ways) for size, ways in sizes]
    facts = (known[key] for key in ("part", "target", "model", "cores", "cores_sharing_l3"))
    return Cpu(name, *facts, _LINE, levels, known["window"], USUAL_OVERLAP, costs)  # type: ignore[call-arg]


def listed_cpus() -> dict[str, Cpu]:
    text = resources.files(__package__).joinpath("cpus.toml").read_text(encoding="utf-8")
    return {name: _from_figures(name, known) for name, known in tomllib.loads(text).items()}


def named_cpu(name: str) -> Cpu:
    def plain(text: str) -> str:
        return re.sub(r"[\s_-]", "", text.lower())

    cpus = listed_cpus()
    for cpu in cpus.values():
        if plain(name) in (plain(cpu.name), plain(cpu.model)):
            return cpu
    hint = "; only CPUs are simulated" if name.lower().startswith("ascend") else ""
    raise ValueError(f"there is no CPU named {name:.80}{hint}; use host, {', '.join(cpus)}")
