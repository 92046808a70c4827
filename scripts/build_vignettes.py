"""Run the vignettes, and write each one's Markdown page and figures beside it.

    python scripts/build_vignettes.py [--check] [VIGNETTE ...]

The prose relies on which checks fail. So a cell must raise an RLInferWarning if it has the tag
"warns", and must raise none unless it has that tag or "may-warn".
"""

import argparse
import ast
import contextlib
import io
import re
import sys
import tempfile
import textwrap
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jupytext
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.artist import Artist
from PIL import Image

from rlinfer import RLInferWarning

VIGNETTES = Path(__file__).resolve().parents[1] / "vignettes"
WIDTH = 88


def run_cell(source: str, namespace: dict[str, Any]) -> tuple[str, list[str]]:
    """Run a cell as a notebook does. Return what it shows, and its warnings."""
    body = ast.parse(source).body
    last = body.pop() if isinstance(body[-1], ast.Expr) else None
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        warnings.catch_warnings(record=True, action="always", category=RLInferWarning) as caught,
    ):
        exec(compile(ast.Module(body, []), "<cell>", "exec"), namespace)
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), namespace)
            if value is not None and not isinstance(value, Artist):
                print(repr(value))
    raised = [str(item.message) for item in caught if item.category is RLInferWarning]
    return output.getvalue().rstrip(), raised


def save_figure(figure: Any, path: Path) -> str:
    """Write a figure with few colours, which keeps it small. Return a description of it."""
    image = io.BytesIO()
    figure.savefig(image, dpi=110)
    path.parent.mkdir(exist_ok=True)
    palette = Image.open(image).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE)
    palette.save(path, optimize=True)
    plt.close(figure)
    axes = figure.axes[0]
    return re.sub(r"[\s\[\]]+", " ", f"Plot of {axes.get_ylabel()} and {axes.get_xlabel()}")


def render(script: Path, folder: Path) -> Iterator[str]:
    """Yield the blocks of a vignette's page, and write its figures under `folder`."""
    namespace, figures = {"__name__": "__main__"}, 0
    for cell in jupytext.read(script, fmt="py:percent").cells:
        if cell.cell_type == "markdown":
            yield cell.source
            continue
        output, raised = run_cell(cell.source, namespace)
        tags = cell.metadata.get("tags", ())
        if bool(raised) != ("warns" in tags) and "may-warn" not in tags:
            sys.exit(f"{script.name}: this cell raised {raised or 'no warning'}:\n\n{cell.source}")
        shown = [textwrap.fill(f"RLInferWarning: {message}", WIDTH) for message in raised]
        yield f"```python\n{cell.source}\n```"
        if text := "\n\n".join(filter(None, [*shown, output])):
            yield "```text\n" + re.sub(r"(?m) +$", "", text) + "\n```"
        for number in plt.get_fignums():
            figures += 1
            name = f"figures/{script.stem}-{figures}.png"
            yield f"![{save_figure(plt.figure(number), folder / name)}]({name})"
    yield f"---\n\nMade from [{script.name}]({script.name}), which opens as a notebook."


def build(script: Path, check: bool) -> None:
    """Run a vignette in an empty folder. Its page and figures are replaced only if it succeeds."""
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page = "\n\n".join(render(script, Path(folder))) + "\n"
        if not check:
            script.with_suffix(".md").write_text(page, "utf-8")
            (script.parent / "figures").mkdir(exist_ok=True)
            for old in script.parent.glob(f"figures/{script.stem}-*.png"):
                old.unlink()
            for new in Path().glob("figures/*.png"):
                (script.parent / new).write_bytes(new.read_bytes())
    print(f"ok {script.name} ({time.process_time() - start:.0f} s of CPU)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("vignettes", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--check", action="store_true", help="run them, and write nothing")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    pd.options.display.width, pd.options.display.max_columns = WIDTH, 20
    for script in arguments.vignettes or sorted(VIGNETTES.glob("*.py")):
        build(script.resolve(), arguments.check)


if __name__ == "__main__":
    main()
