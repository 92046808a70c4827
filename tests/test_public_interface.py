"""Released names and signatures. Programs depend on them, so a line may only ever be extended.

After adding to the interface, rewrite the list with: python -m tests.test_public_interface
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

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


def test_importing_and_fitting_load_no_extra():
    """pyarrow is left out, since pandas loads it by itself if it is installed."""
    program = (
        "import sys, rlinfer as rl; env = rl.environments.scenario('A'); rl.diabetes; rl.recsys;"
        "rl.fit(env.simulate(25, 30), env.formula).summary().as_html(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert not re.findall(r" (matplotlib|sklearn|pywt|openpyxl|gymnasium|dask|torch) ", loaded)


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n", encoding="utf-8")
