"""Reading files as people save them, and writing users' text so that it stays text."""

from __future__ import annotations

import codecs
import csv
import io
import json
import math
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

MOST_BYTES = 256 << 20
_MOST_NESTING = 64
_LONGEST_FOLDER_NAME = 120


def read_bytes(path: Path, most: int = MOST_BYTES) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a file")
        if status.st_size > most:
            raise ValueError(f"{path} is larger than the limit of {most >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def decoded(data: bytes) -> str:
    """UTF-8 or UTF-16 with any mark, or else the code page that spreadsheets save in."""
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def parsed_json(text: str, label: object, number: Callable[[str], Any] = _finite) -> Any:
    try:
        value = json.loads(text, parse_constant=number, parse_float=number)
    except RecursionError:
        raise ValueError(f"{label} is nested more than {_MOST_NESTING} deep") from None
    except ValueError as error:
        raise ValueError(f"{label} is not valid JSON: {error}") from None
    level = [value]
    for _ in range(_MOST_NESTING):
        inner = (
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, dict | list)
        )
        if not (
            level := [item for items in inner for item in items if isinstance(item, dict | list)]
        ):
            return value
    raise ValueError(f"{label} is nested more than {_MOST_NESTING} deep")


def read_json(path: Path, most: int = MOST_BYTES, number: Callable[[str], Any] = _finite) -> Any:
    return parsed_json(decoded(read_bytes(path, most)), path, number)


def number_or_text(value: Any) -> Any:
    """msprof writes many numbers as strings, and a missing one as NA or N/A."""
    if not isinstance(value, str):
        return value if isinstance(value, int | float | None) else json.dumps(value)
    text = value.strip()
    if text.upper() in ("NA", "N/A", ""):
        return None
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        return int(text)
    return _finite(text) if re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?", text) else text


def read_csv(path: Path) -> list[dict[str, Any]]:
    """By column name. A spreadsheet may have changed the separator, and so the decimal mark."""
    text = decoded(read_bytes(path)).lstrip()
    if stated := re.match(r"sep=(.)\r?\n", text):
        text = text[stated.end() :]
    separator = max(",;\t", key=re.split("[\r\n]", text, maxsplit=1)[0].count)
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True))
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV: {error}") from None
    rows = [row for row in rows if any(map(str.strip, row))]
    if not rows or "\0" in text:
        raise ValueError(f"{path} is {'not text' if rows else 'empty'}")
    names = [name.strip() for name in rows[0]]
    while not names[-1]:
        names.pop()
    if len(set(map(str.lower, names))) < len(names):
        raise ValueError(f"{path} has two columns with one name")
    records = []
    for number, row in enumerate(rows[1:], 1):
        if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
            raise ValueError(f"{path}: row {number} has {len(row)} values for {len(names)} columns")
        cells = (
            re.sub(r"^(\s*-?\d+),(\d+\s*)$", r"\1.\2", c) if separator == ";" else c for c in row
        )
        records.append(dict(zip(names, map(number_or_text, cells), strict=False)))
    return records


def _cell(value: Any) -> str:
    if value is None:
        return "NA"
    if isinstance(value, float):
        return f"{value:.6f}"
    # A spreadsheet would run these as formulas.
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else str(value)


def write_csv(
    path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]], ends_in_comma: bool = False
) -> None:
    def line(cells: Iterable[str]) -> str:
        quoted = (
            '"' + c.replace('"', '""') + '"' if re.search('[",\r\n]', c) else c for c in cells
        )
        return ",".join(quoted) + (",\n" if ends_in_comma else "\n")

    lines = [line(names), *(line(map(_cell, row)) for row in rows)]
    path.write_bytes("".join(lines).encode(errors="replace"))


def write_whole(path: Path, text: str) -> None:
    """So that a failure leaves the old file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode(errors="replace"))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """Each distinct, even where letter case is not, and none that a layout uses for itself."""
    folders: dict[str, str] = {}
    taken = {"dump", "simulator", "report.html"}
    for name in dict.fromkeys(names):
        safe = re.sub(r"[^\w+.-]|^[.-]|\.$", "_", name).encode()[:_LONGEST_FOLDER_NAME]
        stem = folder = safe.decode(errors="ignore") or "_"
        while folder.lower() in taken or re.fullmatch(r"device\d+", folder):
            folder = f"{stem}_{len(taken)}" if folder == stem else f"{folder}_"
        taken.add(folder.lower())
        folders[name] = folder
    return folders
