"""Getting a file's bytes and text."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data import limits

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A table's few labels cannot tell more code pages apart.
_CODE_PAGES = ("cp1252", "cp1251", "gb18030", "cp932", "cp949")
_LONE_ACCENT = re.compile(
    rb"(?<![\x80-\xff])[\xc0-\xff](?=[a-z])|(?<=[a-z])[\xc0-\xff](?![\x80-\xff])"
)
"""One high byte beside a small Latin letter, as in café. Other scripts come in runs."""
_HIGH_BYTES = bytes(range(0x80, 0x100))
_REMEDY = "save the file as UTF-8, or name its encoding with encoding=, such as cp1250 or big5"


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


def _is_western(content: bytes) -> bool:
    """Whether most high bytes are accents in Latin words. A few such words mislead chardet."""
    high = len(content) - len(content.translate(None, _HIGH_BYTES))
    return 2 * len(_LONE_ACCENT.findall(content)) > high


def _guess(content: bytes, code_pages: tuple[str, ...]) -> str:
    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=_UNICODE + code_pages,
        no_match_encoding=None,
        compat_names=False,
    )
    guess = found["encoding"] or "utf-8"
    if guess in code_pages and "cp1252" in code_pages and _is_western(content):
        return "cp1252"
    return guess


def decode(content: bytes, encoding: str | None = None, usual: str | None = None) -> str:
    """Read bytes as text: in `encoding`, or else in Unicode or the likeliest code page.

    If there is a `usual` code page, no other is considered.
    """
    # Old Windows tools end a file with Ctrl-Z.
    chosen = encoding or _guess(content.rstrip(b"\x1a"), (usual,) if usual else _CODE_PAGES)
    try:
        # Joined files have byte-order marks in the middle.
        text = content.decode(chosen).rstrip("\x1a").replace("\ufeff", "")
    except LookupError:
        raise DataError(f"There is no text encoding {chosen!r}. Try cp1252 or utf-8.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"Line {line} is not valid {chosen}. If it is text, {_REMEDY}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"Line {line} holds a NUL byte, so the file is damaged or binary. If not, {_REMEDY}."
        )
    guessed = not (encoding or usual) and chosen in _CODE_PAGES
    if guessed and (word := re.search(r"[^\0-\x7f][^\s,;]{0,20}", text)):
        warn(
            f"The file is not UTF-8 and was read as {chosen}, which gives {word[0]!r}. "
            f"If names or labels look wrong, {_REMEDY}.",
            DataWarning,
        )
    # Where lines end in a bare line feed, a carriage return may be part of a label.
    return text if re.search(r"(?<!\r)\n", text) else re.sub(r"\r\n?", "\n", text)
