"""Operators that each do one thing as fast as it can be done. Each task is one thread's.

The compiler does only once what every task or every repeat would do alike, so each must differ.
"""

# mypy: ignore-errors

import opsmith as om

CHAINS = 12  # enough to hide any latency, and few enough for sixteen registers
VECTORS = 8
TICKS = 24


@om.op
def arithmetic(kind: om.Const[str], tasks: int, steps: int, factor: om.float32):
    out, lanes = om.empty(tasks, om.float32), om.simd.width(om.float32)
    for task in om.foreach(tasks):
        chains = [om.float32(om.simd.iota(lanes) + task + k + 1) for k in om.unroll(CHAINS)]
        for _ in range(steps):
            if kind == "divisions":
                chains = [factor / x for x in chains]
            else:  # some CPUs add in pipes that cannot multiply
                adds = CHAINS // 2 if kind == "vector_instructions" else 0
                chains = [x + factor for x in chains[:adds]] + [
                    x * factor + factor for x in chains[adds:]
                ]
        out[task] = om.simd.sum(sum(chains))
    return out


def _ticking(x, a, b):
    """Each of its operations waits one cycle for the last."""
    for _ in om.unroll(TICKS // 2):
        x = (x ^ a) + b
    return x


@om.op
def ticks(tasks: int, steps: int, a: int, b: int):
    """The vector unit works meanwhile, as some CPUs then lower their clocks."""
    out, lanes = om.empty(tasks, om.float32), om.simd.width(om.float32)
    for task in om.foreach(tasks):
        x, chains = a + task, [om.float32(om.simd.iota(lanes) + k) for k in om.unroll(VECTORS)]
        for _ in range(steps):
            x, chains = _ticking(x, a, b), [v * 0.5 + 1 for v in chains]
        out[task] = om.simd.sum(sum(chains)) + om.float32(x)
    return out


@om.op
def regions(tasks: int, repeats: int, steps: int, a: int, b: int):
    """The inner loop stops early, so that a short task seems long enough to share."""
    out = om.zeros((tasks, 64), om.int64)
    for _ in range(repeats):
        for task in om.foreach(tasks):
            x = om.simd.iota(om.simd.width(om.int64)) + a + task
            for k in range(steps):
                x = _ticking(x, a, b)
                if k >= b:
                    break
            out[task, 0] = om.simd.sum(x)
    return out


def _row_again(x, out, task):
    """Adds a zero from the tensor that the loop writes, which hides that the row is the same."""
    return x[task + om.int64(out[task, 1])]


@om.op
def read(x: om.Tensor, repeats: int):
    """Unrolled much further, its loads would run out of order and mislead the prefetcher."""
    out = om.zeros((x.shape[0], 64), x.dtype)
    for task in om.foreach(x.shape[0]):
        for _ in range(repeats):
            row = _row_again(x, out, task)
            out[task, 0] += om.max(row[i] for i in om.foreach(row.size))
    return out


@om.op
def copy_in_cache(x: om.Tensor, to: om.MutableTensor, repeats: int):
    for task in om.foreach(x.shape[0]):
        for _ in range(repeats):
            for i in om.foreach(x.shape[1]):
                to[task, i] = x[task, i]


@om.op
def copy(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i]
    return out


@om.op
def stream(x: om.Tensor):
    """A copy with one thread for each row."""
    out = om.empty_like(x)
    for task in om.foreach(x.shape[0]):
        for _ in range(min(x.shape[1], 1)):
            for i in om.foreach(x.shape[1]):
                out[task, i] = x[task, i]
    return out


@om.op
def fill(to: om.MutableTensor, repeats: int):
    for task in om.foreach(to.shape[0]):
        for k in range(repeats):
            for i in om.foreach(to.shape[1]):
                to[task, i] = k


@om.op(checked=False)
def by_lane(kind: om.Const[str], keys: om.Tensor, to: om.MutableTensor, repeats: int):
    """An update whose result goes unused need not be atomic, so the results are summed."""
    out = om.empty(keys.shape[0], to.dtype)
    for task in om.foreach(keys.shape[0]):
        seen = to.dtype(0)
        for _ in range(repeats):
            for i in om.foreach(keys.shape[1]):
                key = keys[task, i]
                if kind == "gather":
                    to[task, i] = keys[task, key]
                elif kind == "scatter":
                    to[task, key] = key
                else:
                    seen += om.atomic_add(to, (task, key), key)
        out[task] = seen
    return out


def _on_its_own(to, value):
    """An explicit vector keeps the lanes from the tasks, which then run scalar code."""
    lanes = om.simd.width(to.dtype)
    om.simd.store(to, 0, om.simd.splat(to.dtype(value), lanes))


@om.op(checked=False)
def chase(x: om.Tensor, places: om.MutableTensor, steps: int):
    for task in om.foreach(x.shape[0]):
        place, row = places[task, 0], x[task]
        for _ in range(steps):
            place = om.int64(row[place])
        _on_its_own(places[task], place)


@om.op(checked=False)
def scattered(x: om.Tensor, order: om.Tensor, repeats: int):
    out = om.zeros((x.shape[0], 64), x.dtype)
    for task in om.foreach(x.shape[0]):
        for _ in range(repeats):
            row = _row_again(x, out, task)
            out[task, 0] += om.max(row[order[task, k]] for k in om.foreach(order.shape[1]))
    return out


@om.op(checked=False)
def branches(coins: om.Tensor, repeats: int):
    out = om.zeros((coins.shape[0], 64), om.int64)
    for task in om.foreach(coins.shape[0]):
        for _ in range(repeats):
            for k in range(coins.shape[1]):
                if coins[task, k]:
                    _on_its_own(out[task], k)
    return out


@om.op
def multiply_adds(threads: int, steps: int, factor: om.float32):
    """For a GPU."""
    out = om.empty(threads, om.float32)
    for i in om.foreach(threads):
        chains = [om.float32(i + k) for k in om.unroll(CHAINS)]
        for _ in range(steps):
            chains = [x * factor + factor for x in chains]
        out[i] = sum(chains)
    return out
