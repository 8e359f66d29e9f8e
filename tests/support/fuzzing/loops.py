"""Writes loops over a tensor. Each function gives the tensor that its loop fills."""

from support.fuzzing.terms import Terms
from support.fuzzing.views import sizes_of
from support.fuzzing.writer import Tensor, as_tuple


def _indices(w, x):
    return [w.name("i") for _ in x.shape]


def _clause(indices, sizes):
    return f"for {as_tuple(indices)} in om.foreach({as_tuple(sizes)})"


def _foreach(w, indices, sizes):
    return w.block(indices and _clause(indices, sizes) + ":")


def _result(w, sizes, shape, dtype):
    name = w.let("out", f"om.empty({as_tuple(sizes)}, om.{dtype})")
    return Tensor(name, shape, dtype, is_exact=dtype == "int64")


def _reduction(w, terms, indices, sizes):
    """Its text, and a dtype that holds its result."""
    dice = w.dice
    name = dice.choice(["sum"] * 7 + ["min", "max", "argmin", "argmax", "prod", "any", "all"])
    if name.startswith("arg") and terms.x.is_exact:
        term = terms.load(terms.x) if terms.is_real else terms.value()
        return f"om.{name}({term} {_clause(indices, sizes)})", "int64"
    name = name.removeprefix("arg")
    cut = dice.randrange(len(indices)) if dice.chance(0.2) else 0
    clauses = _clause(indices[cut:], sizes[cut:])
    if cut:
        clauses = f"{_clause(indices[:cut], sizes[:cut])} {clauses}"
    if name not in ("min", "max") and dice.chance(0.15):
        clauses += f" if {terms.test()}"
    if name in ("any", "all"):
        return f"om.int64(om.{name}({terms.test()} {clauses}))", "int64"
    if name == "prod":
        return f"om.prod(om.where({terms.test()}, 1, -1) {clauses})", "int64"
    return f"om.{name}({terms.value()} {clauses})", terms.dtype


def reduce_all(w, x):
    indices = _indices(w, x)
    text, dtype = _reduction(w, Terms(w, x, indices), indices, sizes_of(w, x))
    return Tensor(w.let("out", f"om.full((), {text}, om.{dtype})"), (), dtype, dtype == "int64")


def reduce_some(w, x):
    indices, sizes, kept = _indices(w, x), sizes_of(w, x), w.dice.randrange(len(x.shape))
    text, dtype = _reduction(w, Terms(w, x, indices), indices[kept:], sizes[kept:])
    out = _result(w, sizes[:kept], x.shape[:kept], dtype)
    with _foreach(w, indices[:kept], sizes[:kept]):
        w.line(f"{out.name}[{as_tuple(indices[:kept])}] = {text}")
    return out


def map_elements(w, x):
    indices, sizes = _indices(w, x), sizes_of(w, x)
    terms = Terms(w, x, indices)
    out = _result(w, sizes, x.shape, terms.dtype)
    with _foreach(w, indices, sizes):
        w.line(f"{terms.load(out)} = {terms.value()}")
    return out


def running_sum(w, x):
    indices, sizes = _indices(w, x), sizes_of(w, x)
    terms = Terms(w, x, indices)
    out = _result(w, sizes, x.shape, terms.dtype)
    with _foreach(w, indices[:-1], sizes[:-1]):
        total = w.let("total", f"om.{terms.dtype}(0)")
        with w.block(f"for {indices[-1]} in range({sizes[-1]}):"):
            w.line(f"{total} += {terms.value()}")
            w.line(f"{terms.load(out)} = {total}")
    return out


def add_into(w, x, target):
    indices, sizes = _indices(w, x), sizes_of(w, x)
    terms = Terms(w, x, indices)
    with _foreach(w, indices, sizes):
        w.line(f"{terms.load(target)} += {terms.value()}")


def with_vectors(w, x):
    """Maps or sums each row with `om.simd`, under a mask or in whole vectors and then a tail."""
    dice, lanes, sizes = w.dice, w.lanes, sizes_of(w, x)
    *row, start = indices = _indices(w, x)
    is_sum, length = dice.chance(0.5), sizes[-1]
    terms = Terms(w, x, [*row, f"({start} + om.simd.iota({lanes}))"], is_vector=True)
    kept = len(row) if is_sum else len(indices)
    out = _result(w, sizes[:kept], x.shape[:kept], terms.dtype)
    mask, total = w.name("mask"), w.name("total")
    terms.load = lambda tensor: f"om.simd.load({tensor.name}, {as_tuple(indices)}, {lanes}, {mask})"
    masked_term, zero = f"om.{terms.dtype}({terms.value()})", f"om.{terms.dtype}(0)"

    def step(is_masked):
        term = masked_term if is_masked else masked_term.replace(f", {mask})", ")")
        if is_masked:
            w.line(f"{mask} = om.simd.first({length} - {start}, {lanes})")
        if is_sum:
            added = f"om.where({mask}, {term}, {zero})" if is_masked else term
            w.line(f"{total} = {total} + {added}")
        else:
            where = mask if is_masked else None
            w.line(f"om.simd.store({out.name}, {as_tuple(indices)}, {term}, {where})")

    with _foreach(w, row, sizes[:-1]):
        if is_sum:
            w.line(f"{total} = om.simd.splat({zero}, {lanes})")
        tail = 0
        if dice.chance(0.3):
            tail = f"{length} // {lanes} * {lanes}"
            with w.block(f"for {start} in range(0, {tail}, {lanes}):"):
                step(is_masked=False)
        with w.block(f"for {start} in range({tail}, {length}, {lanes}):"):
            step(is_masked=True)
        if is_sum:
            w.line(f"{out.name}[{as_tuple(row)}] = om.simd.sum({total})")
    return out


LOOPS = [*[reduce_all] * 9, *[reduce_some] * 2, *[with_vectors] * 3, map_elements, running_sum]
