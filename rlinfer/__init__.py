"""Confidence intervals and tests for the value of policies in sequential decisions."""

from rlinfer.errors import RLInferError, RLInferWarning

__version__ = "0.1.0"

__all__ = ["RLInferError", "RLInferWarning"]
