"""Reads the prototype of an aclnn operator's stage one, as people paste it from a header."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

MAX_CHARACTERS = 1 << 20
MAX_PARAMETERS = 62  # as in native/extensions/aclnn.cpp

_SUFFIX = "GetWorkspaceSize"
_TOKEN = re.compile(
    r"""
      (?P<skipped> /\*.*?(?:\*/|\Z) | //[^\n]* | "[^"\n]*" | ^[ \t]*\#[^\n/]* )
    | \w+ | \S
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_QUALIFIERS = {"const", "volatile", "struct", "enum", "restrict", "__restrict", "__restrict__"}

# Each C type, with its letters as in module.h.
_POINTERS = {
    "aclTensor": "?T",
    "aclTensorList": "?[?T",
    "aclScalar": "?S",
    "aclScalarList": "?[S",
    "aclIntArray": "?[l",
    "aclFloatArray": "?[f",
    "aclBoolArray": "?[z",
    "char": "?s",
}
_VALUES = {
    spelling: letter
    for letter, spellings in {
        "z": "bool,_Bool",
        "c": "int8_t,signed char",
        "h": "int16_t,short",
        "i": "int32_t,int,aclFormat",
        "l": "int64_t,long,long int,long long,long long int",
        "C": "uint8_t,unsigned char",
        "H": "uint16_t,unsigned short",
        "I": "uint32_t,unsigned,unsigned int",
        "L": "uint64_t,size_t,unsigned long,unsigned long long",
        "f": "float",
        "d": "double",
        "D": "aclDataType",
    }.items()
    for spelling in spellings.split(",")
}
_TYPE_WORDS = {
    word for spelling in (*_POINTERS, *_VALUES, "aclOpExecutor") for word in spelling.split()
}


class CParameter(NamedTuple):
    name: str  # empty if it has none
    type: str  # without qualifiers, such as "aclTensor*"
    is_const: bool

    @property
    def letters(self) -> str:
        return _POINTERS.get(self.type[:-1], "") if "*" in self.type else _VALUES.get(self.type, "")


class Prototype(NamedTuple):
    name: str
    parameters: list[CParameter]  # without the workspace size and the executor


def parse_prototype(text: str) -> Prototype:
    """Raises ValueError, with the cause."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"the prototype has over {MAX_CHARACTERS} characters")
    tokens = _tokens(text)
    starts = {
        token: position
        for position, token in enumerate(tokens[:-1])
        if token.endswith(_SUFFIX) and token != _SUFFIX and tokens[position + 1] == "("
    }
    if not starts:
        raise ValueError(f"the text has no function whose name ends in {_SUFFIX}")
    if len(starts) > 1:
        raise ValueError(f"the text has several prototypes; give one: {', '.join([*starts][:8])}")
    ((function, start),) = starts.items()
    if not function.isascii():
        raise ValueError(f"{function!r} is not a C name")
    parameters = [_parameter(function, p) for p in _split(function, tokens[start + 2 :])]
    if [p.type for p in parameters[-2:]] != ["uint64_t*", "aclOpExecutor**"]:
        raise ValueError(
            f"{function} must end in `uint64_t *workspaceSize, aclOpExecutor **executor`"
        )
    if len(parameters) > MAX_PARAMETERS + 2:
        raise ValueError(f"{function} has over {MAX_PARAMETERS} parameters before its last two")
    for position, parameter in enumerate(parameters[:-2], 1):
        if not parameter.letters:
            raise ValueError(
                f"{function}: `{parameter.name or position}` has type `{parameter.type[:80]}`, "
                "which aclnn operators do not take. For an enum, write int32_t"
            )
    return Prototype(function.removesuffix(_SUFFIX), parameters[:-2])


def _tokens(text: str) -> list[str]:
    # Web pages bring wide punctuation, odd spaces and invisible marks.
    text = unicodedata.normalize("NFKC", re.sub("[\ufeff\u200b-\u200f\u2060\u00ad]", "", text))
    text = re.sub(r"\r\n?", "\n", text).replace("\\\n", "")
    return [match[0] for match in _TOKEN.finditer(text) if not match["skipped"]]


def _split(function: str, tokens: list[str]) -> list[list[str]]:
    """Each parameter's tokens, without attributes."""
    parameters: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        if token == ")" and not depth:
            return parameters if parameters != [[]] else []
        if token == "(" and not depth and parameters[-1][-1:] != ["__attribute__"]:
            raise ValueError(f"{function}: a parameter cannot hold parentheses")
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            parameters.append([])
        elif not depth and token != ")":
            parameters[-1].append(token)
    raise ValueError(f"{function}: the list of parameters is not closed")


def _parameter(function: str, tokens: list[str]) -> CParameter:
    text = " ".join(tokens).replace("std : : ", "")
    words = [word for word in text.split() if word not in {*_QUALIFIERS, "__attribute__"}]
    is_named = len(words) > 1 and words[-1].isidentifier() and words[-1] not in _TYPE_WORDS
    name = words.pop() if is_named else ""
    base, stars = words[: len(words) - words.count("*")], words.count("*")
    if not base or not all(word.isidentifier() for word in base):
        raise ValueError(f"{function}: cannot read the parameter `{text[:80]}`")
    is_const = "const" in text.partition("*")[0].split()
    return CParameter(name, " ".join(base) + "*" * stars, is_const)
