"""What a profile says on the console, under msprof's headings."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..compiler import settings
from .analysis.glossary import Document, Figures, duration_of, percent, rows_of, values_of

if TYPE_CHECKING:
    from .results import Results

_MOST_IN_DETAIL, _MOST_NAMES, _MOST_CORES = 5, 40, 8


def printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in str(text))


def amount(value: Any, unit: str = "") -> str:
    if value is None:
        return "NA"
    if unit == "%":
        return f"{value:.0f}%" if abs(value) >= 9.5 else f"{value:.1f}%"
    if unit == "us":
        scales = (1e6, "s"), (1e3, "ms"), (1, "us"), (1e-3, "ns")
    elif unit == "B":
        scales = (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")
    else:
        return f"{round(value):,} {unit}".rstrip()
    scale, name = next((pair for pair in scales if abs(value) >= pair[0]), scales[-1])
    digits = abs(value / scale)
    places = 0 if digits >= 100 or name == "B" else 1 if digits >= 10 else 2
    return f"{value / scale:.{places}f} {name}"


def short(code: str) -> str:
    """Relative to the working folder, if it lies there."""
    return code.removeprefix(os.getcwd().rstrip("/") + "/")


def source_line(document: Document, code: str) -> str:
    file, _, line = code.rpartition(":")
    lines = document["sources"].get(file, "").split("\n")
    is_known = line.isascii() and line.isdecimal() and len(line) < 9 and 0 < int(line) <= len(lines)
    return str(lines[int(line) - 1].strip()[:200]) if is_known else ""


def signature(document: Document) -> str:
    def listed(*roles: str) -> str:
        chosen = (t for t in document["operator"].get("tensors", []) if t["role"] in roles)
        return ", ".join(f"{tensor['dtype']}{tensor['shape']}" for tensor in chosen)

    results = listed("output")
    return f"({listed('input', 'updated')})" + (f" -> {results}" if results else "")


def _wrapped(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text,
        min(shutil.get_terminal_size().columns, 100) if sys.stderr.isatty() else 100,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _verdict(document: Document) -> Iterator[str]:
    figures, bound = values_of(document), document["bound"]
    if not bound:
        return
    share, least = amount(figures.get("roof_share"), "%"), amount(figures.get("least_time"), "us")
    yield f"    {bound['kind']}: {share} of the roof of {bound['resource']}, which allows {least}."
    if not document["findings"] and (next_step := bound.get("next_step")):
        yield from _wrapped(next_step, 4)


def _finding(document: Document, number: int, finding: Figures) -> Iterator[str]:
    share = percent(finding.get("time_lost"), values_of(document).get("duration"))
    lost = f", costing about {amount(share, '%')} of the time" if share else ""
    yield f"    {number}) {finding['cause']} at {short(finding['code'])}{lost}"
    yield from [f"         {text}"] if (text := source_line(document, finding["code"])) else []
    yield from _wrapped(finding["text"].replace(os.getcwd() + "/", ""), 7)
    how = f"Tried, and {finding['gain']:.1f} times as fast" if finding.get("gain") else "Try"
    yield from _wrapped(f"{how}: {finding['remedy']}", 7)


def _causes(document: Document, code: str) -> str:
    rows = [row for row in rows_of(document, "causes") if row["code"] == code]
    whole = sum(row["time_taken"] for row in rows)
    shares = ((row["cause"], percent(row["time_taken"], whole) or 0) for row in rows)
    return ", ".join(f"{cause} {amount(share, '%')}" for cause, share in shares if share >= 10)


def _performance(document: Document) -> Iterator[str]:
    yield from _verdict(document)
    figures = values_of(document)
    if figures.get("hidden_share") is not None:
        times = (amount(figures.get(f"{n}_time"), "us") for n in ("communication", "computing"))
        hidden = amount(figures["hidden_share"], "%")
        yield "    {} of its {} of communication is hidden behind {} of computing.".format(
            hidden, *times
        )
    for number, finding in enumerate(document["findings"], 1):
        yield from _finding(document, number, finding)
    given = {finding["remedy"] for finding in document["findings"]}
    for row in rows_of(document, "trials"):
        if row["helps"] and row["remedy"] not in given:
            yield from _wrapped(
                f"Also tried, and {row['gain']:.1f} times as fast: {row['remedy']}", 4
            )
    lines = rows_of(document, "lines")[:3]
    for row in lines:
        row["share"] = row["share"] or row.get("predicted_share")
    if hottest := [
        row for row in lines if isinstance(row["share"], int | float) and row["share"] >= 5
    ]:
        yield "    Time by line:"
    for row in hottest:
        text = source_line(document, row["code"])[:70]
        yield f"    {amount(row['share'], '%'):>6}  {short(row['code'])}  {text}".rstrip()
        yield from _wrapped(_causes(document, row["code"]), 14)
    for note in document["notes"]:
        yield from _wrapped(f"Note: {note}", 4)


def _roofline(document: Document) -> Iterator[str]:
    for row in rows_of(document, "resources"):
        work = amount(row["traffic"], "B") if row.get("traffic") is not None else ""
        share = amount(row["roof_share"], "%")
        yield f"    {row['resource']:20} {share:>5} of its roof  {work}".rstrip()


def _occupancy(document: Document) -> Iterator[str]:
    figures = values_of(document)
    times = [
        row["time"]
        for row in rows_of(document, "workers")
        if isinstance(row.get("time"), int | float)
    ]
    if len(times) > 1:
        least, most = (amount(pick(times), "us") for pick in (min, max))
        yield f"    {len(times)} workers, busy for {least} to {most}"
    if figures.get("live_lanes") is not None:
        yield f"    {amount(figures['live_lanes'], '%')} of the lanes are live"


def _simulation(document: Document) -> Iterator[str]:
    if not (simulation := document.get("simulation")):
        return
    figures = values_of(document)
    time, *parts = (
        amount(figures.get(name), "us")
        for name in ("predicted_duration", "compute_time", "memory_time", "stall_time")
    )
    cycles, used = (amount(figures.get(name)) for name in ("predicted_cycles", "simulated_cores"))
    yield f"    Predicted: {time}, or {cycles} cycles, on {used} of its cores"
    yield "    Compute {}, memory {}, stalls {}".format(*parts)
    for loop in (loop for loop in simulation["loops"][:3] if loop["share"] >= 5):
        each = f"{amount(loop['iterations'])} iterations of {loop['cycles']:.1f} cycles"
        place = f"{amount(loop['share'], '%'):>6}  loop at {short(loop['code'])}"
        yield f"    {place}: {each}, bound by {loop['bound']}"
    for row in rows_of(simulation, "ranges"):
        share, spent = amount(row["predicted_share"], "%"), amount(row["predicted_cycles"])
        yield f"    {share:>6}  range {row['id']}: {spent} cycles, over all its cores"
    cores = rows_of(simulation, "cores")
    yield f"    {'core_name':18} {'duration_time(us)':>18} {'running_time(us)':>18}"
    for row in cores[:_MOST_CORES]:
        yield f"    {row['core']:18} {row['extent']:18.3f} {row['running']:18.3f}"
    if len(cores) > _MOST_CORES:
        yield f"    and {len(cores) - _MOST_CORES} more"


def launch_summary(document: Document) -> Iterator[str]:
    operator, figures = document["operator"], values_of(document)
    duration = figures.get("duration")
    spread = (
        f" (spread {amount(figures['spread'], '%')} over {figures.get('runs')} runs)"
        if figures.get("spread") is not None
        else ""
    )
    yield "Operator Basic Information:"
    yield f"    Op Name: {operator['name']}"
    if operator.get("tensors"):
        yield f"    Tensors: {signature(document):.200}"
    places = operator["kind"], operator["device"], operator.get("processor"), operator.get("target")
    yield f"    Runs as: {', '.join(map(str, filter(None, places)))}"
    if duration is not None or not document.get("simulation"):
        yield f"    Task Duration(us): {'NA' if duration is None else f'{duration:.3f}'}{spread}"
    sections = {
        "Performance": _performance,
        "RoofLine": _roofline,
        "Occupancy": _occupancy,
        "Simulation": _simulation,
    }
    for title, section in sections.items():
        if lines := list(section(document)):
            yield from (f"{title} Summary Report:", *lines)


def _duration(document: Document) -> float:
    return float(duration_of(document) or 0)


def launches_summary(launches: list[Document]) -> str:
    """Of several: a line for each operator, and the slowest launch of the slowest few."""
    by_name = defaultdict(list)
    for document in launches:
        by_name[document["operator"]["name"], document["operator"]["device"]].append(document)
    groups = sorted(by_name.values(), key=lambda group: -sum(map(_duration, group)))
    lines = []
    if len(launches) > 1:
        lines.append(f"{'Operator':32} {'Launches':>8} {'Total':>10} {'Slowest':>10}  Findings")
        for group in groups[:_MOST_NAMES]:
            times = list(map(_duration, group))
            causes = dict.fromkeys(f["cause"] for document in group for f in document["findings"])
            row = f"{len(group):8} {amount(sum(times), 'us'):>10} {amount(max(times), 'us'):>10}"
            name, device = (group[0]["operator"][key] for key in ("name", "device"))
            name = name if device == "cpu" else f"{name} on {device}"
            lines.append(f"{name:32} {row}  {', '.join(causes)}".rstrip())
    for group in groups[:_MOST_IN_DETAIL]:
        lines += ["", *launch_summary(max(group, key=_duration))]
    if len(launches) > min(len(groups), _MOST_IN_DETAIL):
        lines += ["", "The other launches are in report.html; `opsmith report` takes one's folder."]
    return "\n".join(map(printable, lines)).strip("\n")


def _why_nothing(results: Results) -> str:
    options = results.options
    if not results.seen:
        hint = " Interpreted ones are not seen." if settings.interpreting() else ""
        return f"No launch was collected: the program launched no Opsmith operator.{hint}"
    rules = []
    if options.launch_skip_before_match:
        rules.append(f"skipped the first {options.launch_skip_before_match}")
    if options.mstx:
        rules.append(f"wanted an mstx range {options.mstx_include}".rstrip())
    if options.kernel_name:
        rules.append(f"wanted a name that starts with {options.kernel_name}")
    reason = f"; the filters {' and '.join(rules)}" if rules else ""
    return f"No launch was collected{reason}."


def summary(results: Results) -> str:
    lines = [launches_summary(results.launches), ""] if results.launches else []
    lines += map(printable, dict.fromkeys(results.refused))
    lines = lines or [_why_nothing(results)]
    if results.failed:
        names = printable(", ".join(dict.fromkeys(results.failed)))
        lines.append(f"Launches that failed or were interrupted are left out: {names}.")
    if results.launch_count > len(results.launches):
        names = ", ".join(results.seen[:_MOST_NAMES])
        if len(results.seen) > _MOST_NAMES:
            names += ", ..."
        counts = f"{len(results.launches)} of {results.launch_count:,} launches were collected"
        lines.append(f"{counts}. Operators seen: {printable(names)}")
    if results.launches:
        lines.append(f"Profiling results saved in {printable(results.root)}")
    return "\n".join(lines)
