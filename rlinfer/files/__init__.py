"""Reading and writing files."""

from rlinfer.files.read import read_table

__all__ = ["read_table"]
