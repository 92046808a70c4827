"""Released names and signatures. Programs depend on them, so a line may only ever be extended.

After adding to the interface, rewrite the list with: python -m tests.test_public_interface
"""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rlinfer as rl
from rlinfer import action_sets, finite, studies

PINNED = Path(__file__).parent / "data" / "public_interface.txt"
MODULES = [rl, rl.environments, rl.datasets, rl.reports, rl.diabetes, rl.recsys]
MODULES += [action_sets, finite, studies]


def signature(function):
    def spelt(parameter):
        bare = parameter.replace(annotation=parameter.empty)
        return bare.replace(default=...) if " at 0x" in repr(bare.default) else bare

    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "(...)"
    return str(inspect.Signature([spelt(p) for p in parameters if not p.name.startswith("_")]))


def interface():
    seen = set()
    for module in MODULES:
        for name in sorted(module.__all__):
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            first = callable(item) and id(item) not in seen
            seen.add(id(item))
            yield path + (signature(item) if first else "")
            if first and inspect.isclass(item):
                yield from members(path, item)


def members(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rlinfer")]
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member = getattr(kind, name)
        yield f"{path}.{name}" + (
            signature(member) if inspect.isroutine(member) and callable(member) else ""
        )


def test_the_public_interface_is_as_pinned():
    assert list(interface()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_a_program_gets_the_names_that_a_type_checker_sees():
    statements = ast.walk(ast.parse(inspect.getsource(rl)))
    declared = {
        alias.name: getattr(importlib.import_module(statement.module), alias.name)
        for statement in statements
        if isinstance(statement, ast.ImportFrom) and statement.module.startswith("rlinfer")
        for alias in statement.names
    }
    assert declared == {name: getattr(rl, name) for name in rl.__all__}


@pytest.mark.parametrize("name", ["fits", "model.call", "", "__main__", "__wrapped__"])
def test_any_other_name_is_missing(name):
    assert not hasattr(rl, name)


def test_a_program_loads_only_what_it_uses():
    """pyarrow is left out, since pandas loads it by itself if it is installed."""
    program = """
import sys, rlinfer as rl
print(*dir(rl))
print(*sys.modules)
rl.errors.RLInferError, rl.finite.FiniteMDP, rl.diabetes, rl.recsys
env = rl.environments.scenario("A")
rl.fit(env.simulate(25, 30), env.formula).summary().as_html()
from rlinfer import *
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    names, at_first, at_last = printed.splitlines()
    assert set(names.split()) >= set(rl.__all__)
    assert not re.findall(r"rlinfer\.|pandas", at_first)
    assert not re.findall(r" (matplotlib|sklearn|pywt|openpyxl|gymnasium|dask|torch) ", at_last)


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n", encoding="utf-8")
