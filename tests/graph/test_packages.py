"""`opsmith build` and `om.load_package`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.graphs import compiled, typed

import opsmith as om
from opsmith import library
from opsmith.compiler import driver
from opsmith.graph import package_file
from opsmith.graph.package_build import build_package

HERE = Path(__file__).parent
SAMPLE, EXAMPLES = HERE / "packages/format-1.opspkg", HERE.parents[1] / "examples/graphs"
X = np.array([1, 2], np.float32)
SCALE = """\
import opsmith as om
from helpers import FACTOR

@om.op
def rescale(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] * FACTOR  # é
    return out
"""


def built(folder, *wanted, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_bytes(text if isinstance(text, bytes) else text.encode())
    build_package(folder, path := folder.with_suffix(".opspkg"), None, list(wanted))
    return path


def by_name(name, *packages):
    return compiled(lambda x: om.ops.custom(name, [x])[0], typed("n"), packages=packages)(
        X
    ).tolist()


def test_format_1_opens_whole():
    sample = om.load_package(SAMPLE)
    assert dir(sample) == ["negate", "square", "square_gradient"]
    assert (sample.square(X).tolist(), sample.negate(X).tolist()) == ([1, 4], [-1, -2])
    assert sample.square._gradient_rule(X, X).tolist() == [2, 8]
    graph = om.Graph("net", lambda x: om.ops.custom("sample::negate", [x * 3]), [typed(2)])
    assert om.InferenceSession(packages=SAMPLE).compile(graph)(X).tolist() == [-3, -6]
    with pytest.raises(AttributeError, match="did you mean square"):
        _ = sample.sqare


def test_it_outlives_its_folder_and_brings_compiled_code(tmp_path, run, script):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/scale.py").write_text(SCALE)
    (tmp_path / "ops/helpers.py").write_text("FACTOR = 3")
    build = [sys.executable, "-m", "opsmith", "build", "ops/", "--compile", "rescale(float32[:])"]
    assert run(build, cwd=tmp_path) == "ops.opspkg: rescale"
    shutil.copytree(tmp_path / "ops", tmp_path / "elsewhere/ops")
    (tmp_path / "elsewhere/ops/.hidden").write_text("left out")
    run(build, cwd=tmp_path / "elsewhere", OPSMITH_CACHE_DIR=tmp_path / "other", PYTHONHASHSEED=1)
    assert (tmp_path / "ops.opspkg").read_bytes() == (
        tmp_path / "elsewhere/ops.opspkg"
    ).read_bytes()
    shutil.rmtree(tmp_path / "ops")
    program = script("""
        import sys
        rescale = om.load_package("ops.opspkg").rescale
        print(rescale(np.ones(1, np.float32)), "llvmlite" in sys.modules, rescale(np.ones(1)))
    """)
    for cache in tmp_path / "fresh", "/proc/not/writable":
        assert run(program, cwd=tmp_path, OPSMITH_CACHE_DIR=cache) == "[3.] False [3.]"


def test_names_in_several_packages(tmp_path):
    two, five = (built(tmp_path / f"by{n}", scale=SCALE, helpers=f"FACTOR = {n}") for n in (2, 5))
    assert by_name("rescale", two) == [2, 4] and by_name("rescale", five) == [5, 10]
    assert by_name("by5::rescale", two, five) == [5, 10]
    with pytest.raises(ValueError, match=r"'rescale' is ambiguous: .* by2 .* by5"):
        by_name("rescale", two, five)
    with pytest.raises(ValueError, match="Did you mean 'by2::rescale'"):
        by_name("by2::rescal", two)
    assert "helpers" not in sys.modules
    built(tmp_path / "by2", helpers="FACTOR = 7")
    assert by_name("rescale", two) == [7, 14]


def test_a_package_hides_the_library(tmp_path):
    path = built(tmp_path / "own", relu=SCALE.replace("rescale", "relu"), helpers="FACTOR = -1")
    assert by_name("relu", path) == [-1, -2]
    assert by_name("library::relu", path) == by_name("relu") == [1, 2]


def test_results_are_counted_once_the_name_is_known(tmp_path):
    path = built(tmp_path / "late", late=SCALE.replace("rescale", "late"), helpers="FACTOR = 2")

    def run(finish):
        def forward(x):
            return finish(library.topk(om.ops.custom("late", [x])[0], 1))

        return np.ravel(compiled(forward, typed("n"), packages=path)(X)).tolist()

    assert run(lambda both: both) == [4, 1] and run(lambda both: both[1] + 2) == [3]
    with pytest.raises(TypeError, match="got several results"):
        run(lambda both: both + 1)
    with pytest.raises(ValueError, match="take each by its position"):
        run(lambda both: [*both])


@pytest.mark.parametrize(
    "line",
    [
        "from .helpers import FACTOR",
        "from ops.helpers import FACTOR",
        "import ops.helpers; FACTOR = ops.helpers.FACTOR",
        "import deep.inner; FACTOR = deep.inner.FACTOR",
        "from deep import inner; FACTOR = inner.FACTOR",
        "FACTOR = int(open(__file__.replace('scale.py', 'deep/factor.txt')).close() or 4)",
    ],
)
def test_ways_to_reach_a_helper(tmp_path, line):
    (tmp_path / "ops/deep").mkdir(parents=True)
    (tmp_path / "ops/deep/inner.py").write_text("from helpers import FACTOR")
    (tmp_path / "ops/deep/factor.txt").write_text("4")
    scale = SCALE.replace("from helpers import FACTOR", line)
    path = built(tmp_path / "ops", scale=scale, helpers="FACTOR = 4", test_it="import no_such")
    assert om.load_package(path).rescale(X).tolist() == [4, 8]


@pytest.mark.parametrize(
    "text",
    [
        *(f"# a{end}b\n{SCALE}".encode() for end in "\v\f\x1c\x1d\x1e\x85\u2028\u2029"),
        f"\f\n{SCALE}".encode(),
        f"# coding: latin-1\n# \x85\n{SCALE}".encode("latin-1"),
        SCALE.replace("\n", "\r").encode(),
    ],
    ids=range(11),
)
def test_lines_are_counted_as_python_counts_them(tmp_path, text):
    rescale = om.load_package(built(tmp_path / "ops", scale=text, helpers="FACTOR = 6")).rescale
    assert rescale(X)[0] == 6 and "out[i] = x[i] * FACTOR" in rescale.explain(X)


def test_compiling_takes_no_view_of_what_is_left_open(tmp_path):
    picky = SCALE.replace("Tensor):", "Tensor, by: float):\n    assert by != 0 and x.size > 9")
    path = built(tmp_path / "ops", "rescale(float32[:])", scale=picky, helpers="FACTOR = 2")
    with driver.recording() as used:
        assert om.load_package(path).rescale(np.ones(10, np.float32), 1.0)[0] == 2
    assert used == package_file.read_package(path).compiled != {}


@pytest.mark.parametrize(
    "files",
    [
        ["op.py", "op/u.py"],
        ["op.py", "op/__init__.py", "op/u.py"],
        ["op.py", "op.PY", "op/u.py", "op/u/v.py"],
        ["a.b.py", "a-b.py", "a/b.py", "my__init__.py"],
        ["opsmith/u.py", "helpers/u.py"],
    ],
)
def test_every_file_is_a_module_of_its_own(tmp_path, files):
    for k, file in enumerate(files):
        (path := tmp_path / "ops" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(SCALE.replace("rescale", f"by{k}").replace("* FACTOR", f"* FACTOR * {k}"))
    package = om.load_package(built(tmp_path / "ops", helpers="FACTOR = 1"))
    assert [getattr(package, name)(X)[0] for name in dir(package)] == [*range(len(files))]


def test_only_the_folders_own_name_may_be_other_than_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    assert om.load_package(built(folder, scale=SCALE, helpers="FACTOR = 6")).rescale(X)[0] == 6
    with pytest.raises(ValueError, match=r"named 'caf\\udce9.py'; rename it"):
        built(folder, **{folder.name: ""})


def test_files_from_windows(tmp_path):
    text = b"\xef\xbb\xbf" + SCALE.replace("\n", "\r\n").encode()
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/SCALE.PY").write_bytes(text)
    assert om.load_package(built(tmp_path / "ops", helpers="FACTOR = 6")).rescale(X)[0] == 6


@pytest.mark.parametrize(
    ("files", "kind", "message"),
    [
        ({"a": "x = 1"}, ValueError, "has no operator"),
        ({"a": "def"}, SyntaxError, "a.py"),
        ({"a": SCALE.encode("utf-16")}, SyntaxError, "a.py has null bytes"),
        ({"a": SCALE}, ValueError, r"ops/a.py:2: importing it raises ModuleNotFoundError"),
        ({"a": SCALE, "b": SCALE, "helpers": "FACTOR = 1"}, ValueError, "a.py and b.py both"),
        (
            {"a": SCALE.replace(": om.Tensor", ": str"), "helpers": "FACTOR = 1"},
            om.CompileError,
            "ops/a.py:5: .*annot",
        ),
    ],
)
def test_what_build_refuses(tmp_path, files, kind, message):
    (tmp_path / "ops.opspkg").write_text("an earlier one")
    with pytest.raises(kind, match=message):
        built(tmp_path / "ops", **files)
    assert (tmp_path / "ops.opspkg").read_text() == "an earlier one"


def rewritten(path, change):
    with zipfile.ZipFile(SAMPLE) as sample:
        files = {name: sample.read(name) for name in sample.namelist()}
    manifest = json.loads(files.pop("manifest.json"))
    change(manifest, files)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {"manifest.json": json.dumps(manifest), **files}.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, f: m.update(format=2), "newer format 2"),
        (lambda m, f: m.update(format="1"), "no format version"),
        (lambda m, f: m.pop("modules"), "manifest is damaged"),
        (lambda m, f: m.update(modules=[3]), "manifest is damaged"),
        (lambda m, f: m.update(modules=["../x.py"]), "leads outside it"),
        (lambda m, f: f.update({"source/../../x.py": ""}), "leads outside it"),
        (lambda m, f: f.update({"/tmp/x.py": ""}), "leads outside it"),
        (lambda m, f: f.update({"source/square.py": "1 / 0"}), "not what its manifest says"),
        (lambda m, f: f.pop("source/square.py"), "lacks source/square.py"),
        (lambda m, f: f.update({"manifest.json": "[" * 10**5}), "manifest is damaged"),
        (lambda m, f: f.update({"source/big": bytes(2 << 20)}), "pass the limit of 1 MiB"),
    ],
)
def test_what_load_refuses(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(package_file, "MAX_BYTES", 1 << 20)
    with pytest.raises(ValueError, match=f"cannot load the package .*bad: .*{message}"):
        om.load_package(rewritten(tmp_path / "bad", change))


def test_damage_is_never_silent(tmp_path):
    data, path, whole = SAMPLE.read_bytes(), tmp_path / "bad", package_file.read_package(SAMPLE)
    for length in range(0, len(data), 97):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut short"):
            package_file.read_package(path)
    for position in range(0, len(data), 7):
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x81]) + data[position + 1 :])
        try:
            assert package_file.read_package(path) == whole
        except ValueError as error:
            assert "cannot load the package" in str(error)
    for other, message in (Path(__file__), "not a package"), (HERE, "opsmith build"):
        with pytest.raises(ValueError, match=message):
            om.load_package(other)


@pytest.mark.parametrize("name", ["add_one", "vector_addition", "mandelbrot"])
@pytest.mark.parametrize("where", ["cpu", "opencl"])
def test_the_examples(name, where, tmp_path):
    command = [sys.executable, EXAMPLES / f"{name}.py", where]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and f"on {where}" in done.stdout, done.stderr
    assert os.listdir(tmp_path) == ["operations.opspkg"]


def test_a_source_file_is_never_replaced_by_the_package(tmp_path):
    built(tmp_path / "ops", scale=SCALE, helpers="FACTOR = 2")
    with pytest.raises(ValueError, match=r"helpers\.py is not a package"):
        build_package(tmp_path / "ops", tmp_path / "ops/helpers.py", None, [])
    assert (tmp_path / "ops/helpers.py").read_text() == "FACTOR = 2"
