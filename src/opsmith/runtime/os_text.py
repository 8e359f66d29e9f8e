"""Names that are the same text in every locale, as those in our files must be.

In an ASCII locale, Python gives each other byte of a file name or an argument as a surrogate.
"""

from __future__ import annotations

import os


def from_os(name: str) -> str:
    """A file name or a command's argument as text. Bytes that are not UTF-8 stay surrogates."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def to_os(text: str) -> str:
    """The file name whose bytes are this text in UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))
