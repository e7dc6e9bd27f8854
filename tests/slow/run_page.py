"""Runs the Python and shell blocks of a Markdown page, in order, in the current directory.

Python blocks share their variables. The line `<!-- not run: why -->` above a fence skips it.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent

_BLOCK = re.compile(
    r"(?P<skipped><!-- not run: \S.*-->\s*\n)?"
    r"^ *```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)


def iter_blocks(text: str) -> Iterator[tuple[str, int, str]]:
    """Yield the language, the line offset and the code of each block that is not skipped."""
    for block in _BLOCK.finditer(text):
        if block["language"] in ("python", "sh", "bash", "shell") and not block["skipped"]:
            yield block["language"], text.count("\n", 0, block.start("code")), dedent(block["code"])


def run_page(page: Path) -> None:
    variables = {"__name__": "__main__"}
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["MPLBACKEND"] = "agg"
    for language, line, code in iter_blocks(page.read_text(encoding="utf-8")):
        print(f"== {page.name}, line {line + 1}", flush=True)
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), variables)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
