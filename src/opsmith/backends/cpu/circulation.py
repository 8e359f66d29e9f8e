"""Finds a circulation of least cost, by successive shortest paths.

Every arc of negative cost starts full, which leaves some nodes with a surplus and others short.
Each surplus then moves along the cheapest path to a node that is short.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple


class Arc(NamedTuple):
    tail: Hashable
    head: Hashable
    cost: int = 0
    capacity: int | None = None  # An arc of negative cost must have one.


def cheapest_circulation(arcs: Sequence[Arc]) -> list[int]:
    """Gives the flow on each arc, such that as much leaves every node as enters it."""
    network = _Residual(arcs)
    for node in range(len(network.surplus)):
        while network.surplus[node] > 0:
            network.move_surplus(node)
    return network.room[1::2]  # An arc's flow is what could be taken back.


class _Residual:
    """Arc `k` has two edges: `2k` adds to its flow, and `2k + 1` takes flow back."""

    def __init__(self, arcs: Sequence[Arc]) -> None:
        if any(arc.cost < 0 and arc.capacity is None for arc in arcs):
            raise ValueError("an arc of negative cost needs a capacity")
        # Only arcs of negative cost make flow worthwhile, so no other carries more than they do.
        unlimited = sum(arc.capacity or 0 for arc in arcs if arc.cost < 0)
        numbers: dict[Hashable, int] = defaultdict(count().__next__)
        ends = [(numbers[arc.tail], numbers[arc.head]) for arc in arcs]
        self.surplus = [0] * len(numbers)
        self.potential = [0] * len(numbers)
        self.edges_from: list[list[int]] = [[] for _ in numbers]
        self.head: list[int] = []
        self.cost: list[int] = []
        self.room: list[int] = []
        for k, (arc, (tail, head)) in enumerate(zip(arcs, ends, strict=True)):
            self.edges_from[tail].append(2 * k)
            self.edges_from[head].append(2 * k + 1)
            self.head += head, tail
            self.cost += arc.cost, -arc.cost
            self.room += unlimited if arc.capacity is None else arc.capacity, 0
            if arc.cost < 0:
                self._push(2 * k, self.room[2 * k])

    def move_surplus(self, source: int) -> None:
        """Moves as much as one path takes to the nearest node that is short."""
        sink, arrived_by = self._search(source)
        path, node = [], sink
        while node != source:
            path.append(arrived_by[node])
            node = self.head[path[-1] ^ 1]
        amount = min(self.surplus[source], -self.surplus[sink], *(self.room[edge] for edge in path))
        for edge in path:
            self._push(edge, amount)

    def _push(self, edge: int, amount: int) -> None:
        self.room[edge] -= amount
        self.room[edge ^ 1] += amount
        self.surplus[self.head[edge]] += amount
        self.surplus[self.head[edge ^ 1]] -= amount

    def _search(self, source: int) -> tuple[int, dict[int, int]]:
        """Finds the nearest node that is short, and the edge into each node, as Dijkstra does.

        Costs are offset by the potentials, which keep every edge with room from being negative.
        Ties go to the path of fewest edges, so that the number of paths does not grow with the
        capacities.
        """
        settled: dict[int, int] = {}
        arrived_by: dict[int, int] = {}
        queue = [(0, 0, source, -1)]
        while True:  # Undoing the flow is always a way to a node that is short.
            distance, steps, node, last_edge = heappop(queue)
            if node in settled:
                continue
            settled[node], arrived_by[node] = distance, last_edge
            if self.surplus[node] < 0:
                break
            for edge in self.edges_from[node]:
                if self.room[edge] and (head := self.head[edge]) not in settled:
                    cost = self.cost[edge] + self.potential[node] - self.potential[head]
                    heappush(queue, (distance + cost, steps + 1, head, edge))
        for nearer, own_distance in settled.items():
            self.potential[nearer] += own_distance - distance
        return node, arrived_by
