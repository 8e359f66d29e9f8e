"""Writes loop nests that each of the CPU's reordering passes may change, and some that it must not.

They use the inputs x, w and ids, the mutable y, z and u, all m by n, and the scalars s and steps.
Values stay small and whole, so every order of a sum gives the same bits.
"""

from support.random_contractions import _nest

ROWS, COLUMNS = [1, 2, 5, 13, 24, 41], [1, 2, 3, 3, 4, 7, 9, 20, 37, 75]


def _both_axes(choose, body, margin=0):
    rows, columns = (f"range({margin}, {size} - {margin})" for size in "mn")
    if not margin and choose.random() < 0.6:
        return _nest(["for i, j in om.foreach((m, n)):"], body)
    if choose.random() < 0.2:
        return _nest([f"for i in {rows}:", f"for j in {columns}:"], body)
    return _nest([f"for i in om.foreach({rows}):", f"for j in om.foreach({columns}):"], body)


def _near(choose, axis, size, kind):
    """An index a little way from the axis's, and the condition under which it is in range."""
    index = f"{axis} + {choose.choice([-2, -1, -1, 0, 1, 1, 2, 's'])}"
    if kind == "clamp":
        return f"min(max({index}, 0), {size} - 1)", "True"
    if kind == "wrap":
        return f"({index}) % {size}", "True"
    return index, choose.choice(
        [f"0 <= {index} < {size}", f"not ({index} < 0 or {index} >= {size})"]
    )


def _neighbours(choose, name, kinds):
    lines = ["total = T(0)"]
    for _ in range(choose.randint(1, 3)):
        kind = choose.choice(kinds)
        (i, has_row), (j, has_column) = (_near(choose, *axis, kind) for axis in ("im", "jn"))
        lines += _nest([f"if {has_row} and {has_column}:"], [f"total += {name}[{i}, {j}]"])
    return lines


def borders(choose):
    body = _neighbours(choose, "x", ["guard", "guard", "clamp", "wrap"])
    if choose.random() < 0.6:
        step, width = choose.choice(["1", "2", "s", "steps"]), choose.choice(["3", "steps"])
        index = f"j * {step} + k - s"
        tap = f"total += x[i, {index}] * w[{choose.choice('0ik')}, {choose.choice('kj')}]"
        guarded = choose.choice(
            [
                _nest([f"if 0 <= {index} < n:"], [tap]),
                [f"if {index} < 0 or n <= {index}:", "    continue", tap],
            ]
        )
        body += _nest([f"for k in range({width}):"], guarded)
    store = ["y[i, j] = total % 7"]
    if choose.random() < 0.3:
        edge = choose.choice(["i == 0 or j == n - 1", "j != 0", "j <= i", "j >= n - s"])
        store = [*_nest([f"if {edge}:"], ["z[i, j] = 5"]), *_nest(["else:"], store)]
    return _both_axes(choose, body + store)


def _sweep(choose, source, target):
    if choose.random() < 0.3:
        body = _neighbours(choose, source, ["guard", "clamp", "clamp", "wrap"])
        return _both_axes(choose, [*body, f"{target}[i, j] = (total + x[i, j]) % 7"])
    margin = choose.choice([1, 1, 2])
    offsets = ([choose.randint(-margin, margin) for _ in "ij"] for _ in range(3))
    terms = " + ".join(f"{source}[i + {r}, j + {c}]" for r, c in offsets)
    row = choose.choice(["i", "i", "i + 1", "i - 1"])
    return _both_axes(
        choose, [f"{target}[{row}, j] = ({target}[{row}, j] + {terms} + t) % 7"], margin
    )


def time_steps(choose):
    names = choose.choice([["a", "b"], ["a", "b"], ["a", "b", "c"]])
    body = _sweep(choose, "a", "b")
    if choose.random() < 0.5:
        body += _sweep(choose, "b", names[2 % len(names)])
    extras = [
        ["a[m // 2, n // 2] = (a[m // 2, n // 2] + t) % 7"],
        _nest(["for j in om.foreach(n):"], ["b[m - 1, j] = b[max(m - 2, 0), j]"]),
        _nest(["for i in om.foreach(m):"], ["b[i, 0] = a[i, n - 1]"]),
        _nest(["for j in om.foreach(n):"], ["b[0, j] = a[m - 1, j]"]),
        ["if t % 3 == 1:", *_nest([""], _sweep(choose, "b", "a"))[1:]],
        ["for j in om.foreach(n):", "    b[0, j] = t % 7", "    b[m - 1, j] = a[m - 1, j]"],
        ["if a[0, 0] == 3:", "    break"],
    ]
    body += choose.choice([[], [], [], *extras])
    if choose.random() < 0.7:
        body.append(f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}")
    start = f"{', '.join(names)} = {', '.join('yzu'[: len(names)])}"
    return [start, *_nest(["for t in range(steps * 3):"], body), "a[0, 0] = 1"]


def elimination(choose):
    first, pivot = choose.choice([("k + 1", "k")] * 5 + [("k + 2", "k + 1"), ("k + 2", "k")])
    finish = choose.choice(
        [
            ["d = T(2)"],
            [f"d = y[{pivot}, k]"],
            [f"d = T(om.sum(y[{pivot}, p] for p in om.foreach(k))) % 7", f"y[{pivot}, k] = d"],
            ["d = y[m - 1, 0]"],
        ]
    )
    columns = choose.choice(["k + 1, n", "n", "k + 1, m"])
    update = choose.choice(
        [
            [
                "f = y[i, k]",
                f"for j in om.foreach(range({columns})):",
                f"    y[i, j] = (y[i, j] + f * y[{pivot}, j] + d) % 7",
            ],
            [f"y[i, k] = (T(om.sum(y[i, p] * y[{pivot}, p] for p in om.foreach(k))) + d) % 7"],
        ]
    )
    if choose.random() < 0.3:
        update.append(f"z[i, 0] = (z[i, 0] + z[{choose.choice([pivot, pivot, '0'])}, 0]) % 7")
    if choose.random() < 0.3:
        start = choose.choice([first, first, "k + 1"])
        finish += [f"for i in om.foreach(range({start}, m)):", "    y[i, k] = (y[i, k] + d) % 7"]
    count = choose.choice(["min(m, n) - 1", "min(m, n) - 1", "m - 1"])
    return _nest(
        [f"for k in range({count}):"],
        finish + _nest([f"for i in om.foreach(range({first}, m)):"], update),
    )


def neighbours(choose):
    lines = []
    for target in choose.sample("yzu", choose.choice([2, 2, 3])):
        sources = [name for name in "xxxyzu" if name != target]
        a, b = choose.choice(sources), choose.choice(sources)
        row, column = (
            choose.choice([x] * 6 + [f"{size} - 1 - {x}", "0"]) for x, size in ("im", "jn")
        )
        name = choose.choice(["sum", "sum", "max", "argmin"])
        term = f"{a}[i, j] * {b}[{row}, {choose.choice([column, '0'])}]"
        by_row = f"{target}[i, 0] = om.{name}({term} for j in om.foreach(n)) % 7"
        by_column = f"{target}[0, j] = om.{name}({term} for i in om.foreach(m)) % 7"
        totals = [
            f"v{k} = om.{x}({term} for i, j in om.foreach((m, n)))"
            for k, x in enumerate(("sum", "max"))
        ]
        lines += choose.choice(
            [
                _both_axes(choose, [f"{target}[i, j] = ({term} + 1) % 7"]),
                _both_axes(choose, [f"{target}[i, j] = ({term} + 2) % 7"]),
                _nest(["for i in om.foreach(m):"], [by_row]),
                _nest(["for j in om.foreach(n):"], [by_column]),
                [*totals, f"{target}[0, 0] = (v0 + v1) % 7"],
            ]
        )
    return lines


def rows_then_columns(choose):
    first, second = (choose.choice(["sum", "max", "argmin"]) for _ in range(2))
    row = choose.choice(["i"] * 5 + ["m - 1 - i"])
    loops = [
        _nest(
            ["for i in om.foreach(m):"], [f"y[i, 0] = om.{first}(x[i, j] for j in om.foreach(n))"]
        ),
        _both_axes(choose, [f"z[i, j] = (x[i, j] + y[{row}, 0]) % 7"]),
        [
            "for j in om.foreach(n):",
            f"    u[0, j] = om.{second}(x[i, j] * z[{row}, j] for i in om.foreach(m)) % 7",
        ],
    ]
    if choose.random() < 0.4:  # The columns come first, and add to what is there.
        term = choose.choice(["x[i, j]", "x[i, j]", "x[i, j] * y[i, 0]", "x[i, j] * old"])
        update = f"    u[0, j] = (old + om.{second}({term} for i in om.foreach(m))) % 7"
        loops = [["for j in om.foreach(n):", "    old = u[0, j]", update], *loops[:2]]
    return [line for loop in loops if choose.random() < 0.9 for line in loop] or loops[0]


def short_rows(choose):
    name = choose.choice(["sum", "max", "argmin"])
    total = f"total = om.{name}(x[i, j] * w[0, j] for j in om.foreach(n))"
    spread = _nest(["for j in om.foreach(n):"], ["y[i, j] = (x[i, j] + total) % 7"])
    running = ["total = T(0)", "for j in range(n):", "    total += x[i, j]", "    y[i, j] = total"]
    dot = "om.sum(x[i, k] * w[c, k] for k in om.foreach(n))"
    count = choose.randint(2, 4)
    stores = [
        f"y[0, {count} * j + {k}] = x[{k} % m, j]" for k in choose.sample(range(count), count)
    ]
    stores = stores[: choose.choice([count, count, count - 1])]
    if choose.random() < 0.3:
        stores = _nest(["if x[0, j] > 2:"], stores)
    return choose.choice(
        [
            _nest(["for i in om.foreach(m):"], [total, "z[i, 0] = total % 7"]),
            _nest(["for i in om.foreach(m):"], [total, *spread]),
            _nest(["for i in om.foreach(m):"], running),
            _both_axes(choose, ["y[i, j] = x[i, j] * w[0, j] % 7"]),
            _both_axes(choose, ["y[i, j] = om.sum(x[i, k] * w[j, k] for k in range(n))"]),
            _nest(["for i in om.foreach(m):"], [f"y[i, 0] = om.argmin({dot} for c in range(m))"]),
            _nest([f"for j in om.foreach(n // {count}):"], stores),
            _nest([f"for j in om.foreach(n // {count}):"], stores),
            _nest(
                ["for j in om.foreach(n // max(steps, 1)):"],
                ["if steps > 0:", "    y[0, j * steps] = x[0, j * s]"],
            ),
        ]
    )


def lookups(choose):
    count = choose.choice(["min(ids[i, 0] * steps, n)", "n"])
    gathered = f"y[i, 0] = om.sum(x[i, k] * w[ids[i, k], 0] for k in om.foreach({count})) % 7"
    bag = [
        "total = T(0)",
        f"for k in range({count}):",
        "    total += x[ids[i, k], j]",
        "y[i, j] = total",
    ]
    planes = ["for k in range(m):", "    y[k, j] = x[k, ids[0, j]]"]
    return choose.choice(
        [
            _nest(["for i in om.foreach(m):"], [gathered]),
            _both_axes(choose, bag),
            _nest(["for j in om.foreach(n):"], planes),
        ]
    )


def recurrences(choose):
    lines = ["first = x[i, 0]", "total, other = T(1), first"]
    for _ in range(choose.choice([1, 1, 2])):
        steps = choose.choice(["n", "n", "n - 1, -1, -1", "1, n", "n - 1", "min(i, n)"])
        source = choose.choice(["x[i, j]", "x[i, j]", "y[i, j]", "z[i, j]", "y[i, max(j - 1, 0)]"])
        factor = choose.choice(["w[0, j]", "x[i, n - 1 - j]", "first", "other", "2"])
        body = [f"total, other = (total * {factor} + {source}) % 7, total"]
        stores = ["y[i, j] = total", "z[i, n - 1 - j] = other", "if total > 3: u[i, j] = total"]
        body += [line for line in stores if choose.random() < (0.15 if "if" in line else 0.6)]
        lines += _nest([f"for j in range({steps}):"], body)
        lines += ["u[i, 0] = (total + other) % 7"] * (choose.random() < 0.6)
    return _nest(["for i in om.foreach(m):"], lines)


KINDS = [
    recurrences,
    borders,
    time_steps,
    elimination,
    neighbours,
    rows_then_columns,
    short_rows,
    lookups,
]
