"""Writes the tables of docs/performance.md, and reads them back."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.comparison import Comparison
from opsmith.runtime.timing import Sample

Row = Sequence[str]

GEOMETRIC_MEAN, MEDIAN = "**geometric mean**", "**median**"
_LEAST_SHARE_OF_PEAK = 0.6
_MOST_ROWS_SHOWN = 12


def duration(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:.3g} s"
    units = (1e3, "ms"), (1e6, "us"), (1e9, "ns")
    scale, unit = next((pair for pair in units if abs(seconds) * pair[0] >= 1), units[-1])
    return f"{seconds * scale:.{3 if seconds * scale < 999 else 4}g} {unit}"


def time_cell(sample: Sample) -> str:
    if not sample.is_faulting:
        return duration(sample.seconds)
    faults = f"{sample.faults:,.0f}" if sample.faults >= 10 else f"{sample.faults:.2g}"
    return f"{duration(sample.seconds)}, **{faults} page faults**"


def peak_cell(share: float, *, is_peer: bool = False) -> str:
    """Flags a share that discredits the peak, and one that discredits a product's peer."""
    text = f"{share:.0%} of peak"
    if share > 1:
        return f"{text}, **so the peak is too low**"
    if is_peer and share < _LEAST_SHARE_OF_PEAK:
        return f"{text}, **under {_LEAST_SHARE_OF_PEAK:.0%}**"
    return text


def marked(text: str, *, is_missed: bool) -> str:
    return f"{text}, **missed**" if is_missed else text


def _lines(headings: str, rows: Iterable[Row]) -> Iterator[str]:
    columns = headings.count("|") + 1
    yield f"| {headings} |"
    yield "|---" * columns + "|"
    for row in rows:
        yield f"| {' | '.join([*row, *[''] * (columns - len(row))])} |"


def format_table(headings: str, rows: Iterable[Row]) -> str:
    return "\n".join(_lines(headings, rows))


def table(headings: str, rows: Iterable[Row]) -> str:
    """Prints each row as it is measured, and gives the whole table."""
    lines = []
    for line in _lines(headings, rows):
        print(line, flush=True)
        lines.append(line)
    return "\n".join(lines)


def folded(text: str) -> str:
    """Hides a long table until the reader opens it."""
    if text.count("\n") - 1 <= _MOST_ROWS_SHOWN:
        return text
    return f'<details markdown="1"><summary>The whole table</summary>\n\n{text}\n\n</details>'


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2g}" if ratio < 0.1 else f"{ratio:.2f}"


def _verdict(ratio: float, target: float) -> Row:
    return format_ratio(ratio), marked(f"{target:.3g}", is_missed=ratio > target)


def comparisons(found: Iterable[Comparison], *notes: str, mean_target: float | None = None) -> str:
    """Makes a table whose last columns have the headings in `notes`."""

    def rows() -> Iterator[Row]:
        ratios = []
        for row in found:
            ratios.append(row.ratio)
            times = time_cell(row.ours), time_cell(row.theirs)
            yield row.title, *times, *_verdict(row.ratio, row.target), *row.notes
        if mean_target:
            yield GEOMETRIC_MEAN, "", "", *_verdict(statistics.geometric_mean(ratios), mean_target)
            yield MEDIAN, "", "", format_ratio(statistics.median(ratios))

    return table(" | ".join(["Work", "Opsmith", "Peer", "Ratio", "Target", *notes]), rows())


def _find(page: str, name: str) -> re.Match[str]:
    if found := re.search(rf"(?s)<!-- {name} -->\n(.*?)<!-- end -->", page):
        return found
    raise ValueError(f"the page has no <!-- {name} --> section")


def with_section(page: str, name: str, content: str) -> str:
    start, end = _find(page, name).span(1)
    return f"{page[:start]}{content}\n{page[end:]}"


def read_table(page: str, name: str) -> list[dict[str, str]]:
    """Gives each row's cells by their headings, or no rows if the table was never measured."""
    lines = [line for line in _find(page, name)[1].splitlines() if line.startswith("|")]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]
