"""Turns a collection's raw records into the files of an `OPPROF_` folder."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..runtime.os_text import to_os
from .analysis.glossary import Document
from .analysis.launch import Analysis
from .analysis.pipelines import peers_of, trace_events, with_pipeline
from .collection.options import Options
from .collection.session import RAW, launches_seen, make_root, release
from .formats.blocks import write_blocks
from .formats.metrics import write_hot_spots, write_metrics
from .formats.stored import folders_in
from .formats.text import folder_names, write_whole
from .formats.trace import trace_of
from .formats.views import blocks_of
from .machine import Caches
from .page import page
from .simulation.choice import check_core_ids
from .simulation.cpus import Cpu
from .simulation.document import merged
from .simulation.files import simulate
from .simulation.recording import FILE, read_recording, recorded

Record = dict[str, Any]


@dataclass
class Results:
    root: Path
    options: Options
    seen: list[str]  # the names of the operators that were launched
    launch_count: int
    failed: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # why each was not simulated
    launches: list[Document] = field(default_factory=list)


def _read(path: Path) -> Any:
    return json.loads(path.read_text("utf-8", "surrogateescape"))


def _records(raw: Path) -> list[Record]:
    """In application replay each run of the program leaves a part, and the first has the time."""
    merged: dict[tuple[int, int], Record] = {}
    for path in sorted(raw.glob("launch-*.json")):
        part = _read(path)
        record = merged.setdefault((part["device_id"], part["sequence"]), part)
        if (record["name"], record["tensors"][-1:]) != (part["name"], part["tensors"][-1:]):
            record["problem"] = "the program made other launches when it was run again"
        elif record is not part:
            libraries = record["libraries"] | part["libraries"]
            record |= part | record | {"libraries": libraries, "parts": record.get("parts", 1) + 1}
    return [merged[key] for key in sorted(merged)]


def _folders(root: Path, records: list[Record]) -> Iterator[Path]:
    names, counts = folder_names(record["name"] for record in records), Counter[Path]()
    has_ranks = any(record.get("is_rank") for record in records)
    has_devices = has_ranks or len({record["device_id"] for record in records}) > 1
    for record in records:
        device = root / f"device{record['device_id']}" if has_devices else root
        operator = device / to_os(names[record["name"]])
        yield operator / str(counts[operator]) if len(records) > 1 or has_ranks else root
        counts[operator] += 1


def _dump(record: Record, raw: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "launch.json").write_text(json.dumps(record))
    if "code" in record and not (folder / "code.json").exists():
        try:
            os.link(raw / f"{record['code']}.json", folder / "code.json")
        except OSError:
            shutil.copyfile(raw / f"{record['code']}.json", folder / "code.json")


def _why_not_simulated(record: Record) -> str:
    if "pipeline" in record:
        reason = "it is a collective, and only one device is simulated"
    elif record["device"] != "cpu":
        reason = f"it runs on {record['device']}, and only CPUs are simulated"
    elif record["kind"] != "Python":
        reason = f"the blocks of this {record['kind']} operator cannot be counted"
    else:
        reason = record.get("problem", "it could not be instrumented")
    return f"{record['name']} is not simulated: {reason}."


def _stamp() -> str:
    return time.strftime("_%Y%m%d%H%M%S") + f"{time.time_ns() // 10**6 % 1000:03}"


def _keep(results: Results, document: Document, folder: Path) -> None:
    if document["metrics"] != ["BasicInfo"]:
        write_hot_spots(document, folder)
    write_whole(folder / "profile.json", json.dumps(document))
    results.launches.append(document)


def _close(results: Results) -> Results:
    """The raw records go only once all is written. With no launch, so does the folder."""
    if results.launches:
        write_whole(results.root / "report.html", page(results.launches))
    shutil.rmtree(results.root / RAW if results.launches else results.root, ignore_errors=True)
    return results


def finish(root: Path) -> Results:
    try:
        return _finish(root)
    finally:
        release(root)


def _finish(root: Path) -> Results:
    raw = root / RAW
    settings = _read(raw / "settings.json")
    given = settings["options"].items()
    options = Options(**{k: tuple(v) if isinstance(v, list) else v for k, v in given})  # type: ignore[arg-type]
    lines = (raw / "seen").read_bytes().split(b"\n")[:-1] if (raw / "seen").exists() else []
    seen = list(dict.fromkeys(json.loads(line.decode(errors="surrogateescape")) for line in lines))
    results, records = Results(root, options, seen, launches_seen(raw)), _records(raw)
    results.failed = [record["name"] for record in records if "failed" in record]
    records = [record for record in records if "failed" not in record]
    if options.predicts:
        results.refused = [_why_not_simulated(r) for r in records if "flow" not in r]
        records = [record for record in records if "flow" in record or not options.simulates]
    find, stamp = cache(lambda key: _read(raw / f"{key}.json")), _stamp()
    for record, folder in zip(records, _folders(root, records), strict=True):
        suffix, document = "" if folder == root else stamp, None
        if not options.simulates:
            _dump(record, raw, folder / "dump")
            document = Analysis(record, find, options, Caches(*settings["caches"])).document()
            if "pipeline" in record:
                document = with_pipeline(document, record, peers := peers_of(record, records))
                write_whole(folder / "trace.json", json.dumps(trace_of([*trace_events(peers)])))
            write_metrics(document, folder, suffix)
            write_blocks(folder / "visualize_data.bin", blocks_of(document))
        if "flow" in record:
            cpu, cores = Cpu(**settings["cpu"]), settings["cores"] or record["threads"]
            recording = recorded(record, find(record["code"]), cpu, cores)
            simulated = simulate(recording, options, folder, suffix)
            document = merged(document, simulated) if document else simulated
        assert document
        _keep(results, document, folder)
    return _close(results)


def simulate_again(dumps: Path, options: Options) -> Results:
    """From the recordings in a folder of earlier results, or in a `dump` folder."""
    if not dumps.exists():
        raise ValueError(f"there is no folder {dumps}")
    paths = (
        f / name for f, names in folders_in(dumps, ()) for name in names if name.lower() == FILE
    )
    recordings = {path: read_recording(path) for path in ([dumps] if dumps.is_file() else paths)}
    if not recordings:
        raise ValueError(
            f"{dumps} holds no {FILE}; `opsmith simulate` writes one in each dump folder"
        )
    for recording in recordings.values():
        check_core_ids(options, recording["cores"])
    records = [{"device_id": 0, "name": own["operator"]["name"]} for own in recordings.values()]
    results, stamp = Results(make_root(options.output), options, [], 0), _stamp()
    for path, folder in zip(recordings, _folders(results.root, records), strict=True):
        try:
            suffix = "" if folder == results.root else stamp
            _keep(results, simulate(recordings[path], options, folder, suffix), folder)
        except BaseException as error:
            shutil.rmtree(results.root, ignore_errors=True)
            release(results.root)
            if isinstance(error, ValueError | LookupError | ArithmeticError | RuntimeError):
                raise ValueError(
                    f"{path} is damaged, or cannot be simulated here: {error}"
                ) from None
            raise
    release(results.root)
    return _close(results)
