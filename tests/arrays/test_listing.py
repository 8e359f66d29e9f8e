"""The manual lists the functions that the code has. Running this file writes that list."""

import textwrap
from pathlib import Path

from opsmith.language.arrays.kernels import KERNELS
from opsmith.language.arrays.methods import PROPERTIES
from opsmith.language.arrays.registry import BY_NAME, METHODS

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
MARK = "writes what follows. -->\n"


def listing():
    groups = {
        "Ufuncs": KERNELS,
        "Other functions": [*BY_NAME, "mgrid", "ogrid", "r_", "c_"],
        "Methods": METHODS,
        "Attributes": [*PROPERTIES, "shape", "ndim", "size", "dtype"],
    }
    lines = (
        f"**{title}:** {', '.join(f'`{name}`' for name in sorted(names, key=str.lower))}."
        for title, names in groups.items()
    )
    return "".join(f"\n{textwrap.fill(line, 120)}\n" for line in lines)


def test_the_manual_lists_them_all():
    assert PAGE.read_text().partition(MARK)[2] == listing()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + listing())
