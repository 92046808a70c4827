"""Writing a file so that a crash leaves either the old contents or the new."""

import contextlib
import io
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any, TypeAlias

from rlinfer.errors import RLInferError

Destination: TypeAlias = str | os.PathLike[str] | IO[Any]


def write_atomically(path: Destination, contents: str | bytes) -> None:
    """Replace the file at `path` with `contents`, or write them to an open file. Text is UTF-8."""
    encoded = contents.encode() if isinstance(contents, str) else contents
    try:
        if isinstance(target := located(path), Path):
            _replace(Path(os.path.realpath(target)), encoded)
        else:
            target.write(contents if isinstance(target, io.TextIOBase) else encoded)
            target.flush()
    except (OSError, ValueError, TypeError, AttributeError) as error:
        name = path if isinstance(path, os.PathLike) else getattr(path, "name", path)
        raise RLInferError(
            f"Cannot write `{name}`: {getattr(error, 'strerror', None) or error}. Name a file that "
            'you may write to, in a folder that exists and has room, or one opened with "wb".'
        ) from error


def located(path: Destination) -> Path | IO[Any]:
    """Expand a path's ``~``, and pass an open file through."""
    return Path(path).expanduser() if isinstance(path, str | os.PathLike) else path


def check_writable(target: Path) -> None:
    """Refuse what renaming a file over it would destroy all the same."""
    if target.exists() and not target.is_file():
        raise OSError("it is not a regular file")
    # The mode is asked too, since the superuser has access to everything.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError("it is read-only")


def _replace(target: Path, contents: bytes) -> None:
    check_writable(target)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        # On Linux the draft has no name until it is whole, so not even a kill leaves it behind.
        with contextlib.suppress(OSError, AttributeError):
            unnamed = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            with open(unnamed, "wb") as file:
                _fill(file, contents)
                os.link(f"/proc/self/fd/{unnamed}", draft, src_dir_fd=unnamed)
        if not draft.exists():
            with draft.open("xb") as file:
                _fill(file, contents)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _fill(file: IO[bytes], contents: bytes) -> None:
    file.write(contents)
    file.flush()
    os.fsync(file.fileno())
