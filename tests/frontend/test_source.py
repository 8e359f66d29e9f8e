import runpy
import sys

import numpy as np
import pytest
from support.operators import ADD_ONE

import opsmith as om

HEAD = "import numpy as np\nimport opsmith as om\n"
PROGRAM = HEAD + ADD_ONE + "\nprint(add_one(np.arange(3)))\n"


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.replace("\n", "\r").encode(),
        PROGRAM.replace("    ", "\t").rstrip().encode(),
        ("# coding: latin-1\n" + PROGRAM.replace("out", "r\xe9s")).encode("latin-1"),
        ("\f\n# \u2028 \x1c\n" + PROGRAM).encode(),
        ("from __future__ import annotations\n" + PROGRAM).encode(),
    ],
    ids=["BOM", "CRLF", "CR", "tabs", "Latin-1", "odd line breaks", "string annotations"],
)
def test_files_as_people_save_them(tmp_path, capsys, data):
    path = tmp_path / 'my "ops" é\\.py'
    path.write_bytes(data)
    runpy.run_path(str(path))
    assert capsys.readouterr().out == "[1 2 3]\n"


def test_python_dash_c(run):
    assert run([sys.executable, "-c", PROGRAM, "an", "argument"]) == "[1 2 3]"


def test_ipython(run, tmp_path):
    cells = [
        HEAD,
        ADD_ONE,
        "print(add_one(np.arange(3)))",
        ADD_ONE.replace("+ 1", "+ 2"),
        "print(add_one(np.arange(3)))",
    ]
    shell = "from IPython import InteractiveShell as S\n" + "".join(
        f"S.instance().run_cell({cell!r})\n" for cell in cells
    )
    assert run([sys.executable, "-"], input=shell, IPYTHONDIR=tmp_path) == "[1 2 3]\n[2 3 4]"


def test_where_python_keeps_no_source_the_error_says_what_to_do(run):
    with pytest.raises(om.CompileError, match=r"kept no source(.|\n)*Define it in a file"):
        exec(PROGRAM, {})
    catching = (
        HEAD + ADD_ONE + "try:\n    add_one(np.ones(1))\nexcept om.CompileError as e:\n    print(e)"
    )
    assert "Define it in a file" in run([sys.executable, "-"], input=catching)


def test_editing_a_file_never_changes_what_python_loaded(tmp_path):
    path = tmp_path / "edited.py"
    helper = "def helper(v):\n    return v * 2\n"
    path.write_text(
        HEAD
        + helper
        + ADD_ONE
        + ADD_ONE.replace("add_one", "twice").replace("x[i] + 1", "helper(x[i])")
    )
    loaded = {}
    exec(compile(path.read_text(), str(path), "exec"), loaded)
    path.write_text(path.read_text().replace("+ 1", "+ 5").replace("* 2", "* 33"))
    assert loaded["add_one"](np.zeros(1)) == 1
    with pytest.raises(om.CompileError, match="helper has changed since Python loaded it"):
        loaded["twice"](np.ones(1))
