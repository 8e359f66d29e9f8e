"""The flow between blocks, and the circulation that it comes from, against networkx's."""

import math
import random
import subprocess
import sys
from collections import Counter

import networkx
import pytest

from opsmith.backends.cpu import block_counts, circulation
from opsmith.backends.cpu.block_counts import OUTSIDE, flow_through, runs_of
from opsmith.backends.cpu.circulation import Arc, cheapest_circulation


def least_cost(arcs):
    graph = networkx.MultiDiGraph()
    for tail, head, cost, capacity in arcs:
        limit = math.inf if capacity is None else capacity
        graph.add_edge(tail, head, weight=cost, capacity=limit)
    return networkx.network_simplex(graph)[0]


def checked_circulation(arcs):
    flows, surplus = cheapest_circulation(arcs), Counter()
    for arc, flow in zip(arcs, flows, strict=True):
        assert flow >= 0 and (arc.capacity is None or flow <= arc.capacity)
        surplus[arc.head] += flow
        surplus[arc.tail] -= flow
    assert not any(surplus.values())
    assert sum(arc.cost * flow for arc, flow in zip(arcs, flows, strict=True)) == least_cost(arcs)
    return flows


def random_function(rng, size):
    """Its blocks' successors, and their counts after some calls, with some lost or wrong."""
    successors, runs = [[k + 1] for k in range(size - 1)] + [[]], [rng.randint(1, 9)] * size
    for k in range(size - 1):
        if rng.random() < 0.5:
            target = min(max(k + rng.randint(-8, 8), 0), size - 1)
            successors[k].append(target)
            repeats = rng.randrange(10 ** rng.randint(1, 12))
            for in_loop in range(target, k + 1):
                runs[in_loop] += repeats
    wanted = [rng.choices([n, None, n // 4, 0], [70, 20, 8, 2])[0] for n in runs]
    return successors, [runs[0], *wanted[1:]]


@pytest.mark.parametrize("most", [3, 2**64])
def test_a_circulation_costs_as_little_as_networkxs(most):
    rng = random.Random(most)
    for _ in range(200):
        nodes, arcs = range(rng.randint(1, 12)), []
        for _ in range(rng.randint(1, 40)):
            cost = rng.randint(-9, 9)
            capacity = rng.randint(0, most) if cost < 0 or rng.random() < 0.5 else None
            arcs.append(Arc(rng.choice(nodes), rng.choice(nodes), cost, capacity))
        checked_circulation(arcs)


def test_an_arc_of_negative_cost_needs_a_capacity():
    with pytest.raises(ValueError, match="needs a capacity"):
        cheapest_circulation([Arc("a", "b", -1), Arc("b", "a")])


def test_the_flow_through_a_function_is_as_near_as_networkxs(monkeypatch):
    monkeypatch.setattr(block_counts, "cheapest_circulation", checked_circulation)
    for size in range(2, 120, 4):
        successors, wanted = random_function(random.Random(size), size)
        assert flow_through(successors, [0], wanted)


def test_a_large_function_needs_few_and_short_searches(monkeypatch):
    search, reached = circulation._Residual._search, []

    def counting(network, source):
        sink, arrived_by = search(network, source)
        reached.append(len(arrived_by))
        return sink, arrived_by

    monkeypatch.setattr(circulation._Residual, "_search", counting)
    size = 3000
    successors, wanted = random_function(random.Random(0), size)
    flow_through(successors, [0], wanted)
    assert len(reached) < 3 * size and sum(reached) < 100 * size


@pytest.mark.parametrize(
    ("wanted", "runs"),
    [
        pytest.param([2, 50, None, 30, 50, 2], [2, 50, 20, 30, 50, 2], id="a block has no name"),
        pytest.param([2, 50, 20, 30, 7, 2], [2, 50, 20, 30, 50, 2], id="a name misleads"),
        pytest.param([0, 0, None, 0, 0, 0], [0] * 6, id="it never ran"),
    ],
)
def test_counts_follow_from_their_neighbours(wanted, runs):
    loop_around_a_branch = [[1], [2, 3], [4], [4], [5, 1], []]
    assert runs_of(flow_through(loop_around_a_branch, [0], wanted), 6) == runs


def test_the_flow_is_found_without_networkx():
    program = (
        "import sys; sys.modules['networkx'] = None\n"
        "from opsmith.profiler.analysis.code import flow_through\n"
        "assert flow_through([[1], []], [0], [1, None])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_run_that_was_cut_short_ends_inside_its_loop():
    endless = [[1], [1]]
    assert flow_through(endless, [0], [1, 9]) == {(0, 1): 1, (1, 1): 8, (1, OUTSIDE): 1}
