import doctest
import os
import re
import sys
from pathlib import Path

import pytest
from support.pages import PAGES, ROOT, blocks
from support.programs import need

import opsmith as om
from opsmith import distributed, library


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=name_of)
def test_examples_print_what_the_page_says(page, tmp_path, run):
    if "$ opsmith simulate" in page.read_text():
        need("llvm-mca")
    program, expected = ["import subprocess"], ""
    for language, text, output in blocks(page):
        if named := re.match(r"(?:#|//) ([\w/]+\.\w+)\n", text):
            (tmp_path / named[1]).parent.mkdir(exist_ok=True)
            (tmp_path / named[1]).write_text(text)
        elif language == "console":
            for command in re.findall(r"(?m)^\$ (.*)", text):
                program.append(f"subprocess.run({command!r}, shell=True, check=True)")
            expected += re.sub(r"(?m)^\$ .*\n", "", text)
        else:
            assert language == "python"
            program.append(text)
            expected += output
    (tmp_path / "page.py").write_text("\n".join(program))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    printed = run([sys.executable, "-u", "page.py"], cwd=tmp_path, PATH=path)
    assert doctest.OutputChecker().check_output(expected.strip(), printed, doctest.ELLIPSIS), (
        printed
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    implied = {"int16", "uint16", "uint32"}  # by "int8 to int64"
    assert [
        name
        for name in [
            n
            for part in (om, om.simd, om.testing, om.aclnn, om.ops, om.mstx, library, distributed)
            for n in part.__all__
        ]
        if not re.search(rf"\b{name}\b", text) and name not in implied
    ] == []
