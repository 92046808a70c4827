"""Keep the collection of doctests away from modules that cannot be imported without an extra."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("torch") else ["rlinfer/recsys/agents"]
