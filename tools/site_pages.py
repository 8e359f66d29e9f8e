"""A hook for MkDocs. It adds the README as the home page, and a reference from the docstrings."""

from __future__ import annotations

import importlib
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

import opsmith as om
from opsmith.runtime.tensor import StoredTensor

ROOT = Path(__file__).parent.parent

# Many names are made when their module is imported, so only a live module has their docstrings.
_IMPORTED = "", ".library", ".simd", ".ops", ".testing", ".aclnn", ".mstx"
# These import a framework, so their source is read instead.
_READ = ".torch", ".jax", ".mindspore", ".distributed"
# Users receive these, or annotate with them.
_NEVER_CALLED = "CacheInfo DType Model MutableTensor Operator Tensor Timing Value".split()
# These values cannot have docstrings of their own.
_DESCRIBED_HERE = {
    "Const": "The annotation of a compile-time parameter, as in `om.Const[int]`.",
    "inf": "Positive infinity, as a Python float.",
    "target": 'Either "cpu" or "gpu", for the operator that is being compiled.',
}


def on_files(files: Files, config: Any) -> Files:
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    for suffix in _IMPORTED:
        pages[f"reference/opsmith{suffix}.md"] = "\n\n".join(_imported(f"opsmith{suffix}"))
    package = griffe.load("opsmith", search_paths=[ROOT / "src"], allow_inspection=False)
    for suffix in _READ:
        pages[f"reference/opsmith{suffix}.md"] = "\n\n".join(_read(package[suffix[1:]]))
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\(((?:\.\./)*)\.\./README\.md", r"](\1index.md", markdown)


def _entry(level: int, name: str, call: str, docstring: str | None) -> str:
    signature = f"```python\n{call}\n```\n\n" if call else ""
    # A docstring's stars are multiplications, and are not emphasis.
    text = re.sub(r"(`.*?`)|\*", lambda found: found[1] or r"\*", docstring or "")
    return f"{'#' * level} {name}\n\n{signature}{text}"


def _read(module: Any) -> Iterator[str]:
    yield _entry(1, module.path, f"import {module.path}", module.docstring.value)
    for name in module.exports:
        function = module[name]
        call = function.signature(name=f"{module.path}.{name}")
        yield _entry(2, name, call, function.docstring.value)


def _imported(path: str) -> Iterator[str]:
    module, prefix = importlib.import_module(path), path.replace("opsmith", "om")
    usage = "import opsmith as om"
    if path == "opsmith.library":  # It is imported only on demand.
        prefix, usage = "library", "from opsmith import library"
    yield _entry(1, path, usage, inspect.getdoc(module))
    constants = defaultdict(list)
    for name in sorted(module.__all__, key=str.lower):
        value = vars(module).get(name)
        if inspect.ismodule(value):
            continue
        if text := _DESCRIBED_HERE.get(name) if module is om else None:
            yield _entry(2, name, "", text)
        elif inspect.isclass(value) or value.__doc__ != type(value).__doc__:
            call = "" if name in _NEVER_CALLED else _call(f"{prefix}.{name}", value)
            yield _entry(2, name, call, inspect.getdoc(value))
            yield from _members(name, StoredTensor if value is om.Tensor else value)
        else:
            constants[inspect.getdoc(value)].append(name)
    for text, names in constants.items():
        yield _entry(2, ", ".join(names), "", text)


def _members(owner: str, value: Any) -> Iterator[str]:
    if not inspect.isclass(value) or issubclass(value, (BaseException, tuple)):
        return
    for name, member in inspect.getmembers(value):
        if not name.startswith("_") and member is not None:
            yield _entry(3, f"{owner}.{name}", _call(name, member), inspect.getdoc(member))


def _call(name: str, value: Any) -> str:
    """Leaves out the annotations, as most of the language's say only `Any`."""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}"
