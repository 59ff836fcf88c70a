"""The manual's code blocks, exactly as a reader copies them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each `foveate` command on a page."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("foveate ")]


def write_files(page):
    """Saves each block whose first line names a file, with that line."""
    for block in blocks(page, "python|yaml|toml"):
        named = re.match(r"# (\S+\.\w+)\n", block)
        if named:
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block)
