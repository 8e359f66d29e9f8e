"""What is built again, and when. Most sources here skip our headers, which take a second each."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import opsmith as om

# A module with no functions, whose documentation is the macro TEXT.
TINY = """
#include <opsmith/module.h>
#include "text.h"
extern "C" __attribute__((visibility("default")))
const opsmith_module *opsmith_open_module(const opsmith_services *, opsmith_error *) {
  static const opsmith_module module{OPSMITH_INIT(opsmith_module), TEXT, 0, nullptr};
  return &module;
}
"""


class Project:
    """A source, its header and a compiler that keeps a log."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.log, self.compiler = folder, folder / "log", folder / "cxx"
        self.source, self.header = folder / "tiny.cpp", folder / "text.h"
        self.source.write_text(TINY)
        self.header.write_text('#define TEXT "one"')
        self.set_compiler()

    def set_compiler(self, before=""):
        self.compiler.write_text(f'#!/bin/sh\necho "$*" >> {self.log}\n{before}\nexec g++ "$@"\n')
        self.compiler.chmod(0o755)

    def load(self, *others, **options):
        """The module's text, and how many compilations and links that took."""
        self.log.write_text("")
        text = om.CustomOpBuilder("tiny", [self.source, *others], **options).load().__doc__
        runs = self.log.read_text().splitlines()
        compilations = sum(" -c " in line for line in runs)
        return text, compilations, len(runs) - compilations

    @property
    def program(self):
        return f"print(om.CustomOpBuilder('tiny', {str(self.source)!r}).load().__doc__)"


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path)
    monkeypatch.setenv("CXX", str(made.compiler))
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return made


def test_a_built_module_loads_without_a_compiler_run(project, script, run):
    assert project.load() == ("one", 1, 1)
    for path in project.source, project.header, project.compiler:
        path.touch()
    assert project.load() == ("one", 0, 0)
    assert run(script(project.program)) == "one"
    assert project.log.read_text() == ""


def test_a_changed_header_gives_the_new_code_even_with_its_old_time(project):
    project.load()
    before = project.header.stat()
    project.header.write_text('#define TEXT "two"')
    os.utime(project.header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.load() == ("two", 1, 1)
    project.header.write_text('#define TEXT "one"')
    assert project.load() == ("one", 1, 1)


def test_only_the_source_that_changed_is_compiled(project):
    project.header.write_text('extern "C" const char *text();\n#define TEXT text()')
    other = project.folder / "other.c"
    other.write_text('const char *text() { char *class = "C"; return class; }')
    assert project.load(other) == ("C", 2, 1)
    other.write_text('const char *text() { return "still C"; }')
    assert project.load(other) == ("still C", 1, 1)


def test_flags_and_the_compiler_count(project):
    project.header.write_text("")
    assert project.load(cflags="""-DTEXT='"a b"'""") == ("a b", 1, 1)
    odd = '-DTEXT="$HOME; `ls` #"'
    assert project.load(cflags=[odd]) == ("$HOME; `ls` #", 1, 1)
    assert project.load(cflags=[odd], ldflags="-lm")[1:] == (0, 1)
    project.set_compiler("# a new release")
    assert project.load(cflags=[odd], ldflags="-lm")[1:] == (1, 1)


def test_a_changed_library_is_linked_again(project):
    project.header.write_text('extern "C" const char *text();\n#define TEXT text()')
    for word, compilations in ("old", 1), ("new", 0):
        source = f'const char *text() {{ return "{word}"; }}'
        command = "gcc -fPIC -c -x c - -o text.o && ar rcs libtext.a text.o"
        subprocess.run(command, shell=True, input=source.encode(), cwd=project.folder, check=True)
        assert project.load(ldflags=f"-L{project.folder} -ltext") == (word, compilations, 1)


def test_a_header_that_is_edited_during_the_build_is_not_missed(project):
    edit = f"""echo '#define TEXT "two"' > {project.header}"""
    project.set_compiler(f'grep -q one {project.header} && {{ g++ "$@"; {edit}; exit; }}')
    assert project.load()[0] == "one"
    assert project.load()[0] == "two"


def test_damage_to_the_cache_is_mended(project):
    for pattern in "*.so", "*.o", "manifest.json":
        library = Path(om.CustomOpBuilder("tiny", project.source).build())
        for path in library.parent.glob(pattern):
            path.unlink()
            path.write_text("[1")
        assert project.load()[0] == "one"


def test_a_cache_that_cannot_be_written_only_costs_a_build(project, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(project.source / "cache"))
    assert project.load()[0] == "one"
    with pytest.raises(NotADirectoryError):
        project.load(build_dir=project.source / "build")


def test_a_killed_build_blocks_no_other(project, script, run):
    hold = project.folder / "hold"
    hold.touch()
    project.set_compiler(f"[ -e {hold} ] && rm {hold} && while [ ! -e {hold} ]; do sleep 0.1; done")
    with subprocess.Popen(script(project.program)) as first:
        while hold.exists():
            assert first.poll() is None
            time.sleep(0.01)
        first.send_signal(signal.SIGKILL)
    try:
        assert run(script(project.program)) == "one"  # while the first one's compiler lives on
    finally:
        hold.touch()


def test_eight_processes_build_once(project, script):
    command = script(project.program)
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["one\n"] * 8
    assert len(project.log.read_text().splitlines()) == 2


@pytest.mark.parametrize("name", ["my ops é", "$a:b #c'd\",e;"])
def test_odd_folders(tmp_path, monkeypatch, name):
    project = Project(tmp_path / name)
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(project.folder / name))
    (include := project.folder / f"in {name}").mkdir()
    header = project.header.replace(include / "text.h")
    builder = om.CustomOpBuilder("tiny", project.source, include_paths=include)
    made = os.stat(builder.build())
    assert os.stat(builder.build()).st_ino == made.st_ino
    header.write_text('#define TEXT "two"')
    assert builder.load().__doc__ == "two"


def test_operators_that_were_loaded_keep_their_code(tmp_path):
    source, modules = tmp_path / "fill.cpp", []
    for value in 1, 2:
        text = f"""#include <opsmith/extension.h>
            OPSMITH_MODULE(m) {{
              m.def("fill", [](opsmith::Tensor x) {{
                auto fill = [=] {{ *x.mutable_data<int>() = {value}; }};
                opsmith::Runner({{}}, {{x}}).launch(fill);
                return x;
              }});
            }}"""
        source.write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
        modules.append(
            om.CustomOpBuilder("fill", source, "cpu", cflags="-O0 -fvisibility=default").load()
        )
    assert [module.fill(np.zeros((), np.int32)) for module in modules] == [1, 2]


def test_the_compilers_messages_are_shown(project, capfd):
    project.header.write_text("#define TEXT misspelt")
    with pytest.raises(om.BuildError, match=r"(?s)cannot build tiny.*text.h:1:\d+.*misspelt"):
        project.load()
    project.header.write_text('#warning mind this\n#define TEXT ""')
    project.load()
    assert "mind this" in capfd.readouterr().err


def test_a_library_that_cannot_be_loaded(project):
    project.header.write_text("const char *nowhere();\n#define TEXT nowhere()")
    with pytest.raises(ImportError, match=r"cannot load tiny: .*nowhere"):
        project.load()
    project.source.write_text("")
    with pytest.raises(ImportError, match="no source has OPSMITH_MODULE"):
        project.load()


@pytest.mark.parametrize(("name", "value"), [("CXX", "no-such-compiler"), ("PATH", "")])
def test_a_missing_compiler_says_what_to_install(project, monkeypatch, name, value):
    monkeypatch.delenv("CXX")
    monkeypatch.setenv(name, value)
    with pytest.raises(om.BuildError, match=r"apt install g\+\+"):
        project.load()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"name": "my-ops"}, ValueError, "letters, digits and _"),
        ({"sources": []}, ValueError, "at least one file"),
        ({"sources": 3}, TypeError, "sources takes paths"),
        ({"sources": "absent.cpp"}, FileNotFoundError, "no source file .*absent.cpp"),
        ({"sources": "text.h"}, ValueError, "not C or C"),
        ({"backend": "TPU"}, ValueError, "backend must be"),
        ({"backend": "ASCEND"}, RuntimeError, 'CANN toolkit.*backend="CPU"'),
        ({"cflags": "-D'"}, ValueError, "cannot split cflags"),
        ({"ldflags": [1]}, TypeError, "a list of flags"),
        ({"cflags": ["-DA=1\nbuild x: run"]}, ValueError, "line break"),
    ],
)
def test_bad_arguments(project, monkeypatch, options, kind, message):
    monkeypatch.chdir(project.folder)
    with pytest.raises(kind, match=message):
        om.CustomOpBuilder(**{"name": "tiny", "sources": "tiny.cpp"} | options).load()
