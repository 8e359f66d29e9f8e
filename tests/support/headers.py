"""A line for each public declaration of the C++ headers, and of the aclnn interface's."""

import re
import subprocess
from pathlib import Path

from cxxheaderparser.simple import parse_string

import opsmith as om

INCLUDE = Path(om.get_include())
_ROOTS = "opsmith/extension.h", "ms_extension/all.h", "opsmith/acl.h"
_IN_C = "opsmith.h", "module.h"  # The record has these in another form.


def _own_text():
    """The headers after preprocessing, without the system's, and their macros' definitions."""
    source = "".join(f"#include <{name}>\n" for name in _ROOTS)
    command = ["g++", "-std=c++17", "-E", "-dD", f"-I{INCLUDE}", "-x", "c++", "-"]
    _, *parts = re.split(
        r'(?m)^# \d+ "(.*)".*\n', subprocess.check_output(command, input=source, text=True)
    )
    skipped = [INCLUDE / "opsmith" / name for name in _IN_C]
    return "".join(
        text
        for path, text in zip(map(Path, parts[::2]), parts[1::2], strict=True)
        if path.is_relative_to(INCLUDE) and path not in skipped
    )


def _function(prefix, function):
    parameters = [
        p.type.format() + "..." * p.param_pack + (f" = {p.default.format()}" if p.default else "")
        for p in function.parameters
    ]
    result = f" -> {function.return_type.format()}" if function.return_type else ""
    marks = [mark for mark in ("static", "const", "virtual") if getattr(function, mark, False)]
    return " ".join([f"{prefix}{function.name.format()}({', '.join(parameters)}){result}", *marks])


def _is_visible(member):
    return getattr(member, "access", None) != "private"


def _members(prefix, scope):
    def visible(*kinds):
        return filter(_is_visible, (x for kind in kinds for x in getattr(scope, kind, ())))

    yield from (_function(prefix, function) for function in visible("functions", "methods"))
    yield from (_function(prefix, own.fn) for own in visible("friends") if own.fn)
    yield from (f"{prefix}{own.alias} = {own.type.format()}" for own in visible("using_alias"))
    yield from (f"{prefix}using {own.typename.format()}" for own in visible("using"))
    yield from (f"{prefix}{own.alias} = {'::'.join(own.names)}" for own in visible("ns_alias"))
    for own in visible("fields", "typedefs", "variables"):
        name = own.name if isinstance(own.name, str) else own.name.format()
        value = f" = {own.value.format()}" if getattr(own, "value", None) else ""
        yield f"{prefix}{name}: {own.type.format()}{value}"
    for enum in visible("enums"):
        for position, own in enumerate(enum.values):
            value = own.value.format() if own.value else f"item {position}"
            yield f"{prefix}{enum.typename.format()} {own.name} = {value}"
    for own in scope.classes:
        if _is_visible(own.class_decl) and "detail::" not in own.class_decl.typename.format():
            name = prefix + own.class_decl.typename.segments[-1].format()
            yield name
            yield from (f"{name} is a {base.typename.format()}" for base in own.class_decl.bases)
            yield from _members(f"{name}::", own)
    for name, own in getattr(scope, "namespaces", {}).items():
        if name != "detail":
            yield from _members(prefix if own.inline else f"{prefix}{name}::", own)


def cpp_lines():
    """Users cannot name what is in `detail`, so such a type is shown as `_`."""
    text = _own_text()
    # The parser knows no directives, and no function whose body is a try block.
    plain = re.sub(r"(?m)^#.*|\btry (?=\{)|\} catch \(.*?\) \{", "", text)
    declarations = _members("", parse_string(plain).namespace)
    macros = set(re.findall(r"(?m)^#define (\w+(?:\(.*?\))?)", text))
    gone = re.findall(r"(?m)^#undef (\w+)", text)
    headers = (path.relative_to(INCLUDE) for path in INCLUDE.glob("*/*.h"))
    return [
        *("C++ " + re.sub(r"(\w+::)?detail::\w+", "_", line) for line in declarations),
        *(f"C++ #define {macro}" for macro in macros if macro.partition("(")[0] not in gone),
        *(f"C++ #include <{path}>" for path in headers),
    ]
