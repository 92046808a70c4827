"""``python -m rlinfer``."""

import sys

from rlinfer.cli import main

if __name__ == "__main__":
    sys.exit(main())
