"""Writing a file completely or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds.

    Raises:
        OSError: The target cannot be written. The error names it, and not the temporary path.
    """
    given = Path(path).expanduser()
    if given.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder; give a file name", str(path))
    if given.exists() and not given.is_file():
        # Renaming would replace the pipe or device itself.
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".partial-{uuid.uuid4().hex}{given.suffix}")
    try:
        # Unlike tempfile, this gives the permissions of any other new file.
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
