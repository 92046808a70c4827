"""Imports of optional dependencies, at the moment they are needed."""

import importlib
from typing import Any

from rlinfer.errors import RLInferError


class MissingExtraError(RLInferError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or explain which extra supplies it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs `{module.split('.')[0]}`, which is not installed. Install the "
            f'`{extra}` extra, rlinfer[{extra}]: in a checkout, pip install ".[{extra}]".'
        ) from error
