"""The manual's pages and their examples.

`python tests/support/pages.py FOLDER` writes the tutorials' Python there, for a type checker.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"```(python|console|cpp|c)\n(.*?)```\n(?:```text\n(.*?)```)?", re.DOTALL)


def blocks(page):
    """Each example's language, its text and what it should print."""
    return _BLOCK.findall(page.read_text())


def write_tutorials(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for page in ROOT / "README.md", *ROOT.glob("docs/tutorials/*.md"):
        texts = [text for language, text, _ in blocks(page) if language == "python"]
        (folder / f"from_{page.stem.replace('-', '_')}.py").write_text("\n\n".join(texts))


if __name__ == "__main__":
    write_tutorials(Path(sys.argv[1]))
