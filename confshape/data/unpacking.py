"""Reads a file that may be compressed, up to a limit on its size."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confshape.errors import InputError

MOST_BYTES = 2 * 2**30

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def without_compression(name: str) -> str:
    return re.sub(r"\.(gz|bz2|xz|zip)$", "", name, flags=re.IGNORECASE)


def plain_name(name: str) -> str:
    """A file's name in lower case, without the extension of its compression."""
    return without_compression(name).lower()


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed. Browsers unpack downloads but keep the name, so the content decides."""
    with explaining_faults(path), path.open("rb") as file:
        check_bytes(str(path), path.stat().st_size)
        start = file.peek(8)
        if start.startswith(b"PK\x03\x04"):
            return _only_member(path)
        opener = next((each for magic, each in _OPENERS.items() if start.startswith(magic)), None)
        content = opener(file).read(MOST_BYTES + 1) if opener else file.read()
    check_bytes(str(path), len(content))
    return content


def check_bytes(origin: str, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{origin}: unpacked, it takes more than the limit of {MOST_BYTES:,} bytes.")


@contextmanager
def explaining_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise InputError(f"{path}: the file is truncated: its compressed data ends early.") from error
    except (zipfile.BadZipFile, tarfile.TarError) as error:
        raise InputError(f"{path}: the archive is truncated or damaged: {error}.") from error
    except (OSError, RuntimeError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path}: cannot read the file: {error}.") from error


def _only_member(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        files = [
            each for each in archive.infolist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", each.filename)
        ]
        if len(files) != 1:
            raise InputError(f"{path}: the archive holds {len(files):,} files, not one table. Unpack it.")
        check_bytes(str(path), files[0].file_size)
        return archive.read(files[0])
