"""How to install an optional dependency."""

from __future__ import annotations

import re
import shlex
import sys
from functools import cache


def pip_command(*requirements: str) -> str:
    """The command that installs these for the running interpreter."""
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


@cache
def extra_command(extra: str) -> str:
    """It names the extra's own packages, because Opsmith is on no index."""
    from importlib import metadata  # which is slow to import

    declared = (r for own in metadata.distributions(name="opsmith") for r in own.requires or ())
    found = (re.fullmatch(rf"(.*?) *; *extra == .{extra}.", text) for text in declared)
    wanted = dict.fromkeys(match[1] for match in found if match)
    return pip_command(*wanted or [f"/path/to/opsmith[{extra}]"])
