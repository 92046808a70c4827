"""What a fit returns."""

from rlinfer.results.inference import Comparison
from rlinfer.results.value_results import ValueResults, load

__all__ = ["Comparison", "ValueResults", "load"]
