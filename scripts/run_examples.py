"""Run the ```python blocks of the README and the manual.

Each page runs from top to bottom in a process of its own, in an empty folder. A block that is
fenced as ```py is not run.

    python scripts/run_examples.py [PAGE ...]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FENCE = re.compile(r"^ *(```+)([^\n`]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
# Compiling under the page's name makes a traceback show the page's own lines.
RUNNER = "import sys; exec(compile(sys.stdin.read(), sys.argv.pop(), 'exec'))"


def program_of(page: str) -> str:
    """Return a page's Python blocks as one program, in which each keeps its line numbers."""
    program = ""
    for block in FENCE.finditer(page):
        if block[2].split()[:1] == ["python"]:
            gap = page.count("\n", 0, block.start(3)) - program.count("\n")
            program += "\n" * gap + textwrap.dedent(block[3])
    return program


def run(path: Path) -> bool:
    """Run one page, and report on it."""
    if not (program := program_of(path.read_text("utf-8"))):
        return True
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-X", "utf8", "-c", RUNNER, str(path.resolve())],
            input=program,
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "agg"},
            capture_output=True,
            encoding="utf-8",
        )
    verdict = "FAILED" if done.returncode else "ok"
    print(f"{verdict:6} {os.path.relpath(path)} ({time.perf_counter() - start:.0f} s)", flush=True)
    if done.returncode:
        print(done.stderr)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all of them")
    pages = parser.parse_args().pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    passed = [run(page) for page in pages]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
