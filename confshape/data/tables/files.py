"""Chooses the reader for a table's file."""

from collections.abc import Iterable
from pathlib import Path

from confshape.data.tables.arff import read_arff
from confshape.data.tables.delimited import read_delimited
from confshape.data.tables.frames import read_parquet
from confshape.data.tables.libsvm import looks_like_libsvm, read_libsvm
from confshape.data.tables.sheet import Sheet
from confshape.data.unpacking import plain_name, read_bytes
from confshape.errors import InputError

_READERS = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".arff": read_arff,
    ".libsvm": read_libsvm,
    ".svm": read_libsvm,
    ".svmlight": read_libsvm,
}
_DELIMITED = frozenset({".csv", ".tsv", ".tab"})
# These may be LIBSVM too, whose files have no extension of their own.
_TEXT = frozenset({".txt", ".data", ".dat"})
# What counts as a table among the files of a folder.
LISTED = frozenset(_READERS) | _DELIMITED
SUFFIXES = LISTED | _TEXT

_ADVICE = {
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "Save the sheet as 'CSV UTF-8'."),
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"), "Pickles are never loaded: save it as NPZ or Parquet."
    ),
    ".tar": "Unpack the archive.",
    ".tgz": "Unpack the archive.",
}
_FORMS = (
    "Give a folder per class of images, a folder of IDX files, or NPZ, CSV, TSV, Parquet, ARFF or LIBSVM."
)


def suffix_of(path: Path) -> str:
    return Path(plain_name(path.name)).suffix


def read_table(path: Path, expected: Iterable[str], keeps_empty: bool = False) -> Sheet:
    """`expected` are names of columns that it may hold. With `keeps_empty`, a row of empty cells counts."""
    suffix, origin = suffix_of(path), str(path)
    if suffix not in _ADVICE:
        content = read_bytes(path)
        if suffix in _READERS:
            return _READERS[suffix](origin, content)
        if suffix not in _DELIMITED and looks_like_libsvm(content):
            return read_libsvm(origin, content)
        if suffix in SUFFIXES:
            return read_delimited(origin, content, expected, keeps_empty)
    raise InputError(f"{path}: this kind of file is not read. {_ADVICE.get(suffix, _FORMS)}")
