"""The argument words that native/include/opsmith/module.h describes."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from ..ir.types import BOOL, C128, F64, TYPES
from ..language.dtypes import DTYPES

NUMBERS = dict(zip("zchilCHIL", TYPES, strict=False)) | {"f": F64, "d": F64}


def describe(letters: str, plural: bool = False) -> str:
    """What a parameter of this type takes, for messages."""
    if letters[0] == "?":
        return f"{describe(letters.lstrip('?'), plural)} or None"
    if letters[0] == "[":
        return f"{'lists' if plural else 'a list'} of {describe(letters[1:], plural=True)}"
    nouns = {"T": "tensor", "S": "number", "s": "str", "D": "dtype", "l": "int"}
    noun = "float" if letters in "fd" else nouns.get(letters) or NUMBERS[letters].name
    return f"{noun}s" if plural else f"{'an' if noun[0] == 'i' else 'a'} {noun}"


def decode(data: bytes, tensors: Iterable[Any] = ()) -> list[Any]:
    words, remaining = (data[k : k + 8] for k in range(0, len(data), 8)), iter(tensors)
    return [_value(chr(word[0]), words, remaining) for word in words]


def _value(letter: str, words: Iterator[bytes], tensors: Iterator[Any]) -> Any:
    def read(form: str = "q") -> Any:
        return struct.unpack(form, next(words))[0]

    match letter:
        case "T":
            return next(tensors)
        case "?":
            read()
            return None
        case "D":
            return DTYPES[TYPES[read()]]
        case "s":
            length = read()
            text = b"".join(next(words) for _ in range(length // 8 + 1))
            return text[:length].decode(errors="replace")
        case "[":
            read()
            return [_value(chr(read()), words, tensors) for _ in range(read())]
        case "S":
            type = TYPES[read()]
            real, imag = read("d" if type in (F64, C128) else "q"), read("d")
            return complex(real, imag) if type is C128 else bool(real) if type is BOOL else real
        case "z":
            return bool(read())
    return read("d" if letter in "fd" else "Q" if letter.isupper() else "q")
