"""Writing a file so that a crash leaves either the old contents or the new."""

import os
import shutil
import uuid
from pathlib import Path

from rlinfer.errors import RLInferError


def write_atomically(path: str | os.PathLike[str], contents: str | bytes) -> None:
    """Replace the file at `path` with `contents`, which are UTF-8 if they are text."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        elif target.exists():
            raise OSError(None, "it is not a regular file")
        draft.replace(target)
    except OSError as error:
        raise RLInferError(
            f"Cannot write `{path}`: {error.strerror}. Name a file in a folder that exists and "
            "that you may write to."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()
