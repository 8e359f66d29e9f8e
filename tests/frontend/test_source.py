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


def loaded(path, text, **names):
    path.write_text(text)
    exec(compile(text, str(path), "exec"), names)
    return names


HELPED = HEAD + ADD_ONE.replace("x[i] + 1", "helper(x[i])")
HELPER = "def helper(v):\n    return sum(v * k for k in (2, 3))\n"


def test_editing_a_file_never_changes_what_python_loaded(tmp_path):
    path = tmp_path / "edited.py"
    add_one = loaded(path, HELPER + HELPED)["add_one"]
    path.write_text("\n" + path.read_text().replace("v * k", "v + k").replace("(x[i])", "(9)"))
    assert add_one(np.ones(1)) == 5


@pytest.mark.parametrize(
    "edited",
    [
        "# A note.\n\n" + HELPER,
        HELPER.replace("v * k", "v + k") + HELPER.replace("return", "# A note.\n    return"),
    ],
    ids=["moved down", "another in its place"],
)
def test_a_helper_that_has_only_moved_in_its_file_is_found(tmp_path, edited):
    helper = loaded(tmp_path / "helpers.py", HELPER)["helper"]
    add_one = loaded(tmp_path / "operators.py", HELPED, helper=helper)["add_one"]
    (tmp_path / "helpers.py").write_text(edited)
    assert add_one(np.ones(1)) == 5


@pytest.mark.parametrize(("old", "new"), [("(2, 3)", "(2, 44)"), ("v * k", "v +  k")])
def test_a_helper_whose_source_is_lost_is_refused(tmp_path, old, new):
    helper = loaded(tmp_path / "helpers.py", HELPER)["helper"]
    add_one = loaded(tmp_path / "operators.py", HELPED, helper=helper)["add_one"]
    (tmp_path / "helpers.py").write_text(HELPER.replace(old, new))
    with pytest.raises(om.CompileError, match="helper has changed since Python loaded it"):
        add_one(np.ones(1))
