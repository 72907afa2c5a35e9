"""Getting a file's bytes and text."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data import limits

# With more code pages to choose from, the library misreads Western tables.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Cells full of symbols score up to 2 on the library's scale, and UTF-16 read byte by byte scores 4.
_MAX_MESS = 3.0


@contextmanager
def naming(path: str | os.PathLike[str], error_type: type[ValueError]) -> Iterator[None]:
    """Raise any failure to read as `error_type`, with the file's name in front."""
    try:
        yield
    except OSError as error:
        cause = str(error.strerror or error).rstrip(".")
        raise error_type(f"{os.fspath(path)}: {cause}. Check the path and the file.") from error
    except (DataError, error_type) as error:
        raise error_type(f"{os.fspath(path)}: {error}") from error.__cause__


def check_size(size: int) -> None:
    """Refuse content that is over the limit."""
    if size > limits.MAX_FILE_BYTES:
        raise DataError(
            f"The content is over the limit of {limits.MAX_FILE_BYTES / 2**30:g} GiB. "
            "Keep only the columns that you need, or a sample of the rows."
        )


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Read a whole file, unpacking it if its name ends in .gz."""
    file = Path(path).expanduser()
    check_size(file.stat().st_size)
    content = bytearray()
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            while block := stream.read(2**22):
                content += block
                check_size(len(content))
    except (EOFError, zlib.error) as error:
        raise DataError(f"The archive is damaged ({error}). Copy it again.") from error
    return bytes(content)


def decode(content: bytes) -> str:
    """Read bytes as text."""
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=_MAX_MESS)
    # Tables are so unlike prose that the library's ranking can put even valid UTF-8 second.
    usual = [found for name in ("utf_8", "cp1252") for found in readings if found.encoding == name]
    reading = usual[0] if usual else readings.best()
    if reading is None:
        raise DataError("The file is binary, or text in an unknown encoding. Save it as UTF-8.")
    # Old Windows tools end a file with Ctrl-Z, and joined files have marks in the middle.
    text = str(reading).rstrip("\x1a").replace("\ufeff", "")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"Line {line} holds a NUL byte. Save the file again as UTF-8 text.")
    if reading.encoding != "utf_8" and not reading.bom:
        warn(
            f"The file is not UTF-8 and was read as {reading.encoding}. "
            "If names or labels look wrong, save it as UTF-8.",
            DataWarning,
        )
    # Where lines end in a bare line feed, a carriage return may be part of a label.
    return text if re.search(r"(?<!\r)\n", text) else re.sub(r"\r\n?", "\n", text)
