"""Where the design, the policies, the estimators and the checks meet."""

from rlinfer.model.value_model import ValueModel, fit

__all__ = ["ValueModel", "fit"]
