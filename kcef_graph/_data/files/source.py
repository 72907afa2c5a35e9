"""Getting a file's bytes and text."""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data import limits

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_BYTES = 2**16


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
    """Decode text in any usual encoding, with every line ending in a line feed."""
    encoding = _unicode_encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding or _is_partly_utf8(content):
            line = content.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"Line {line} is not valid {error.encoding}, unlike other lines. "
                "Retype it, or save the file again as UTF-8."
            ) from None
        text = _decode_legacy(content)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"Line {line} holds a NUL byte, so the file is damaged or binary. Save it as UTF-8."
        )
    # Old Windows tools end a file with Ctrl-Z, and joined files have marks in the middle.
    return text.rstrip("\x1a").replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _unicode_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:_SAMPLE_BYTES]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _is_partly_utf8(content: bytes) -> bool:
    lines = [line for line in content.splitlines() if not line.isascii()]
    return 2 * sum("\ufffd" not in line.decode(errors="replace") for line in lines) >= len(lines)


def _decode_legacy(content: bytes) -> str:
    if b"\0" in content:
        return content.decode("latin-1")  # binary: the caller refuses it
    encoding = "cp1252"
    # Detectors confuse Latin code pages on short text, so ask one only about other scripts.
    if re.search(rb"[\x80-\xff]{4}", content):
        from charset_normalizer import from_bytes

        words = re.findall(rb"[^\n\r,;\t]*[\x80-\xff][^\n\r,;\t]*", content[: 16 * _SAMPLE_BYTES])
        if guess := from_bytes(b" ".join(words)).best():
            encoding = guess.encoding
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        raise DataError("The text's encoding is unknown. Save the file as UTF-8.") from None
    warn(
        f"The file is not UTF-8 and was read as {encoding}. "
        "If names or labels look wrong, save it as UTF-8.",
        DataWarning,
    )
    return text
