"""Print pip constraints that pin what users install to its lowest declared version."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in ("plot", "ml", "files", "gym", "dask")]
for requirement in [*project["dependencies"], *(item for extra in extras for item in extra)]:
    name, version = re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)(?:,<.*)?", requirement).groups()
    print(f"{name}=={version}")
