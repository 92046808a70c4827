"""Where the benchmarks and tests find public data sets that this project does not ship."""

import os
from pathlib import Path

OUTSIDE_DATA = Path(
    os.environ.get("RLINFER_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
)
