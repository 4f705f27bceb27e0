"""Reads NumPy's files, never with pickle, and sizes each array before it takes any memory."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from confshape.data.unpacking import MOST_BYTES, plain_name, read_bytes
from confshape.errors import InputError

SUFFIXES = frozenset({".npy", ".npz"})


def read_samples(path: Path) -> np.ndarray:
    """A `.npy` file's array; or an archive's `x`, or else its only array."""
    if plain_name(path.name).endswith(".npy"):
        with _reading(path) as file:
            return _read_array(file)
    names = names_in(path)
    return read_member(path, next(iter(names)) if len(names) == 1 and "y" not in names else "x")


def names_in(path: Path) -> set[str]:
    """The names of an archive's arrays, in lower case."""
    with _reading(path) as file, zipfile.ZipFile(file) as archive:
        return set(_names(archive))


def read_member(path: Path, name: str) -> np.ndarray:
    with _reading(path) as file, zipfile.ZipFile(file) as archive:
        return _member(archive, name.lower())


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    unpacked = None if path.suffix.lower() in SUFFIXES else io.BytesIO(read_bytes(path))
    try:
        with unpacked or path.open("rb") as file:
            yield file
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot read it as a NumPy file: {str(error).rstrip('.')}.") from None


def _names(archive: zipfile.ZipFile) -> dict[str, str]:
    # scikit-learn's users write `X`. Where both spellings occur, the lower-case one comes last and wins.
    return {name.removesuffix(".npy").lower(): name for name in sorted(archive.namelist())}


def _member(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    names = _names(archive)
    if key not in names:
        raise ValueError(f"it has no array named {key}, only {', '.join(list(names)[:20]) or 'none at all'}")
    with archive.open(names[key]) as file:
        return _read_array(file)


def _read_array(file: IO[bytes]) -> np.ndarray:
    header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded. Save numbers or strings")
    if (size := math.prod(shape) * dtype.itemsize) > MOST_BYTES:
        raise ValueError(f"an array takes {size:,} bytes, and the limit is {MOST_BYTES:,}. Split the file")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
