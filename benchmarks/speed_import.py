"""The time to import the package, and to load what a fit needs: a part of benchmarks.speed."""

import compileall
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

import rlinfer as rl

BASELINE = "import formulaic, scipy.stats"
# A name is loaded on first use, so the bare import alone would flatter the package.
PROGRAMS = ["import rlinfer", "from rlinfer import fit", "from rlinfer import *"]


def seconds_to_run(program):
    """Return the CPU time of a new interpreter that runs the program."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", program], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def importing():
    # pip compiles what it installs, as it did the baseline, but a checkout may not be compiled.
    compileall.compile_dir(Path(rl.__file__).parent, quiet=1)
    rounds = [[seconds_to_run(program) for program in (BASELINE, *PROGRAMS)] for _ in range(5)]
    theirs, *times = np.min(rounds, axis=0)
    for program, ours in zip(PROGRAMS, times, strict=True):
        print(f"{program}: {ours:.3f} s; {BASELINE} {theirs:.3f} s; ratio {ours / theirs:.2f}")
