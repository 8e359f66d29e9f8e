"""Lists that change in loops and branches."""

import numpy as np
import pytest
from support.numpy_oracle import assert_as_in_numpy

import opsmith as om

pytestmark = pytest.mark.cpu

X = np.random.default_rng(0).normal(size=12)
FOLLOWERS = np.array([[1, 2], [3, 3], [0, 4], [5, 1], [4, 4], [6, 0], [6, 6], [0, 1]])


def queue(followers):
    found = [followers[0, 0]]
    for node in found:
        for other in followers[node]:
            if other not in found:
                found.append(other)
    return found


def stack(followers):
    pending, seen, order = [0], np.zeros(len(followers), bool), []
    while pending != []:
        node = pending.pop()
        if not seen[node]:
            seen[node] = True
            order.append(node)
            for other in followers[node]:
                pending.append(int(other))
    return order


def levels(followers):
    frontier, depth, level = [followers[0, 0]], np.full(len(followers), -1), 0
    while frontier:
        following = []
        for node in frontier:
            if depth[node] < 0:
                depth[node] = level
                for other in followers[node]:
                    following.append(other)
        frontier = following
        level += 1
    return depth


def runs(x):
    run, totals = [], []
    for value in x:
        run.append(value)
        if value < 0:
            totals.append(sum(run))
            run = []
    return totals, len(run)


def ragged(x):
    pieces, rows = [], []
    for k in range(len(x)):
        pieces.append(x[:k][x[:k] > 0])
        rows.append(np.outer(x[:2], x[:3]) * k)
    joined = np.concatenate(rows), np.concatenate(rows, 1), np.vstack(rows), np.hstack(rows)
    return np.concatenate(pieces), np.hstack(pieces), pieces[-2], len(pieces), joined


def after_an_early_return(x):
    found = []

    def add(value):
        if value < 0:
            return
        found.append(value)

    add(x[0])
    add(x[1])
    add(x[2])
    return np.array(found)


def changed_after_paths_meet(x):
    a, b = [x[0]], [x[1]]
    chosen = a if x[0] > 0 else b
    a.append(x[2])
    return len(chosen)


def rebound_while_iterated(x):
    items, total = [], 0.0
    for value in x:
        items.append(value)
    for value in items:
        items = [value]
        total += value
    return total


def aliased(x):
    states = []
    for _ in range(len(x)):
        x += 1
        states.append(x)
    return np.array(states)


def aliased_through_a_loop(x):
    states, y = [], x * 2
    for _ in range(len(x)):
        states.append(y)
        x = y
        x += 1
        y = x * 2
    return np.array(states)


def changed_under_an_iterator(x):
    items = [x[0]]
    for k, value in enumerate(items):
        if k < 3 and value > -9:
            items.append(value)
    return items


CASES = [
    *[(function, FOLLOWERS) for function in (queue, stack, levels)],
    *[(function, X) for function in (runs, ragged, after_an_early_return, rebound_while_iterated)],
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_as_in_python(case):
    assert not isinstance(assert_as_in_numpy(*case), Exception)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (aliased, r"(?s)a list may already hold.*\.copy\(\)"),
        (aliased_through_a_loop, "a list may already hold"),
        (changed_after_paths_meet, "chosen"),
        (changed_under_an_iterator, "an iterator is going through"),
    ],
)
def test_what_python_would_share_is_refused(function, cause):
    with pytest.raises(om.CompileError, match=cause):
        om.jit(function)(X.copy())
