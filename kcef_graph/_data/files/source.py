"""Getting a file's bytes and text."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data import limits

# With any further code page to choose from, the library misreads UTF-8 and Western tables.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_REMEDY = (
    'save the file as UTF-8, or pass pandas.read_csv(path, encoding="cp1251") with its own '
    "encoding, such as cp1250, cp1251, gbk or shift_jis"
)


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
    # The library scores a sample by its likeness to prose, which tables lack. With next to no
    # sample, the first encoding in which all of the bytes are valid wins.
    reading = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if reading is None:
        raise DataError(f"The file is binary, or text in an unknown encoding. If text, {_REMEDY}.")
    # Old Windows tools end a file with Ctrl-Z, and joined files have marks in the middle.
    text = str(reading).rstrip("\x1a").replace("\ufeff", "")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"Line {line} holds a NUL byte, so the file is damaged, binary, or UTF-16 with no "
            'byte-order mark. Save it as UTF-8, or use pandas.read_csv(path, encoding="utf-16-le").'
        )
    if reading.encoding == "cp1252" and (word := re.search(r"[^\0-\x7f][^\s,;]{0,20}", text)):
        warn(
            f"The file is not UTF-8 and was read as cp1252 (Western European), which gives "
            f"{word[0]!r}. If names or labels look wrong, {_REMEDY}.",
            DataWarning,
        )
    # Where lines end in a bare line feed, a carriage return may be part of a label.
    return text if re.search(r"(?<!\r)\n", text) else re.sub(r"\r\n?", "\n", text)
