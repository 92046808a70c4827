"""The largest input that is accepted. Anything past a limit is refused before it is built."""

import psutil

# A formula's characters, depth of brackets, terms once expanded, and operators.
FORMULA_LENGTH = 20_000
FORMULA_NESTING = 20
FORMULA_TERMS = 2_000
FORMULA_OPERATORS = 250
# The steps of one lag() or lead().
LAG = 1_000
# The different actions in a table.
ACTIONS = 200
# The levels of one categorical variable.
LEVELS = 100_000
# The basis functions of one action's Q-function, and of all the actions' together.
BASIS_FOR_ONE_ACTION = 2_000
BASIS_FOR_ALL_ACTIONS = 6_000
# In bytes. A fit that needs more is checked against what the process can have.
MEMORY_TAKEN_FOR_GRANTED = 500_000_000
# The steps of a finite horizon.
HORIZON = 10_000
# The stages of a table that is read by stage, each of which has coefficients of its own.
STAGES = 200


def memory_left() -> float:
    """Return the machine's memory in bytes, or what ``ulimit`` leaves, if that is less."""
    room = psutil.virtual_memory().total
    process = psutil.Process()
    # Only Linux and FreeBSD report the limits of `ulimit -v` and `ulimit -d`.
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                room = min(room, max(limit - taken, 0))
    return float(room)


# The delayed effects of one call: its steps, times its groups.
DELAYED_EFFECTS = 200
# The grace period of `start_when`, each of whose steps has coefficients of its own.
GRACE = 100
# The transitions behind a gain curve or the variables' importance, which holds them in memory.
RANKED_TRANSITIONS = 1_000_000
