"""Two runs side by side."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .analysis.glossary import Document, duration_of, rows_of, values_of
from .console import amount, printable, signature

_LEAST_CHANGE = 0.05  # two runs of one program differ by this much, even on a quiet machine
_SAME_TRAFFIC = 0.05  # modelled figures move a little with the tensors' addresses
_MOST_IN_DETAIL = 5
_SHOWN = """duration spread predicted_duration compute_time memory_time stall_time simulated_cores
    simulated_frequency roof_share workers operations integer_operations bytes_read
    bytes_written instructions spills live_lanes l1_misses l2_misses l3_misses conflicts
    memory_bytes_read memory_bytes_written""".split()


def _keyed(launches: list[Document]) -> dict[tuple[Any, ...], Document]:
    counts, keyed = Counter[tuple[str, str]](), {}
    for document in launches:
        key = document["operator"]["name"], str(document["operator"].get("device_id"))
        keyed[*key, counts[key]] = document
        counts[key] += 1
    return keyed


def _usual_range(document: Document) -> tuple[float, float] | None:
    """What four in five of its timed runs took."""
    runs = [row["duration"] for row in rows_of(document, "runs")]
    if len(runs) < 3:
        return None
    deciles = statistics.quantiles(runs, n=10, method="inclusive")
    return deciles[0], deciles[-1]


def _does_the_same(a: Document, b: Document) -> bool:
    """Whether the same instructions ran equally often, on the same machine and memory."""
    ours, theirs = values_of(a), values_of(b)

    def facts(document: Document) -> object:
        executed = (
            (r["instruction"], r.get("executions")) for r in rows_of(document, "instructions")
        )
        setting = [document["operator"].get(name) for name in ("processor", "threads", "tensors")]
        return setting, [pair for pair in executed if pair[1]]

    def is_close(name: str) -> bool:
        allowed = _SAME_TRAFFIC * max(ours.get("lines_touched") or 0, 1)
        return bool(abs((ours.get(name) or 0) - (theirs.get(name) or 0)) <= allowed)

    is_counted = bool(ours.get("instructions"))
    return (
        is_counted
        and facts(a) == facts(b)
        and all(map(is_close, ("l1_misses", "l2_misses", "l3_misses")))
    )


def verdict(a: Document, b: Document) -> str:
    before, after = map(duration_of, (a, b))
    if not (before and after) or min(before, after) < 0:
        return "cannot tell, as one has no duration"
    ratio, ranges = after / before, [_usual_range(a), _usual_range(b)]
    change = f"{ratio:.2f} times as long" if ratio > 1 else f"{1 / ratio:.2f} times as fast"
    predicted = [not values_of(document).get("duration") for document in (a, b)]
    if all(predicted):
        return "predicted to take the same time" if before == after else f"predicted: B is {change}"
    if any(predicted):
        return f"only {'B' if predicted[0] else 'A'} was measured: B is {change}"
    if abs(ratio - 1) < _LEAST_CHANGE:
        return f"no change: {ratio - 1:+.1%} is within the noise"
    if ranges[0] is None or ranges[1] is None:
        return f"cannot tell a change from noise, with so few timed runs: B is {change}"
    if ranges[0][0] <= ranges[1][1] and ranges[1][0] <= ranges[0][1]:
        return f"cannot tell: {ratio - 1:+.0%} is within the noise, as the timed runs overlap"
    if _does_the_same(a, b):
        return f"no change: {ratio - 1:+.0%} is noise from the machine, as both did the same work"
    return f"{'slower' if ratio > 1 else 'faster'}: B is {change}"


def _change(ratio: float) -> str:
    return f"{ratio - 1:+.0%}" if 0.005 < abs(ratio - 1) < 0.9 else f"x {ratio:.3g}"


def _side_by_side(a: Document, b: Document) -> Iterator[str]:
    def row(label: str, first: object, second: object, change: str = "") -> str:
        return f"  {label:26} {first!s:>18}  {second!s:>18}  {change}".rstrip()

    yield row("", "A", "B")
    for label, name in ("Operator", "name"), ("Processor", "processor"), ("Target", "target"):
        if (first := a["operator"].get(name)) != (second := b["operator"].get(name)):
            yield row(label, first, second)
    if signature(a) != signature(b):
        yield row("Tensors", signature(a), signature(b))
    if a["bound"] or b["bound"]:
        yield row("Bound", *(d["bound"]["kind"] if d["bound"] else "NA" for d in (a, b)))
    for name in _SHOWN:
        first, second = (values_of(document).get(name) for document in (a, b))
        if first or second:
            term = a["figures"].get(name) or b["figures"][name]
            is_relative = term["unit"] != "%" and first != second
            change = _change(second / first) if first and second is not None and is_relative else ""
            yield row(
                term["label"], amount(first, term["unit"]), amount(second, term["unit"]), change
            )
    causes = [{finding["cause"] for finding in document["findings"]} for document in (a, b)]
    for label, own in ("Gone", causes[0] - causes[1]), ("New", causes[1] - causes[0]):
        if own:
            yield f"  {label}: {', '.join(sorted(own))}"


def compare(first: list[Document], second: list[Document]) -> str:
    """Launches pair up by name and order. Two lone launches pair whatever their names."""
    ours, theirs = _keyed(first), _keyed(second)
    pairs = [(a, theirs[key]) for key, a in ours.items() if key in theirs]
    pairs = [(first[0], second[0])] if len(first) == len(second) == 1 else pairs
    lines = []
    for a, b in pairs:
        names = " and ".join(dict.fromkeys(own["operator"]["name"] for own in (a, b)))
        tensors = f" {signature(a):.60}" if len(pairs) > _MOST_IN_DETAIL else ""
        other = ", on other tensors" if signature(a) != signature(b) else ""
        lines.append(f"{names}{tensors}: {verdict(a, b)}{other}")
        if len(pairs) <= _MOST_IN_DETAIL:
            lines += [*_side_by_side(a, b), ""]
    for side, (label, launches) in enumerate([("A", first), ("B", second)]):
        paired = {id(pair[side]) for pair in pairs}
        if alone := Counter(d["operator"]["name"] for d in launches if id(d) not in paired):
            lines.append(f"Only in {label}: " + ", ".join(f"{n} ({k})" for n, k in alone.items()))
    return "\n".join(map(printable, lines)).rstrip()
