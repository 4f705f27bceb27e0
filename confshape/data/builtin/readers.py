"""The forms in which the built-in sets circulate. Each reader gives images as bytes, and class indices."""

import io
import re
import tarfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from confshape.data.idx import read_idx_pair
from confshape.data.splitting.sampling import shuffled_rows
from confshape.data.unpacking import check_bytes, explaining_faults, read_bytes
from confshape.errors import InputError

_CIFAR_RECORD = 1 + 3 * 32 * 32


def read_digits() -> tuple[np.ndarray, np.ndarray]:
    """Read the file behind scikit-learn's `load_digits`, whose import alone would take a second."""
    package_directory = Path(str(distribution("scikit-learn").locate_file("sklearn")))
    table = np.loadtxt(package_directory / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    return _as_bytes(table[:, :-1], 0, 16), table[:, -1].astype(int)


def read_mnist(images: Path, labels: Path) -> tuple[np.ndarray, np.ndarray]:
    x, y = read_idx_pair(images, labels, (28, 28))
    if (wrong := np.flatnonzero(y > 9)).size:
        raise InputError(f"{labels}, sample {wrong[0] + 1}: the label {y[wrong[0]]} is not a digit.")
    # Arrays over `bytes` are read-only, which PyTorch warns about.
    return x.copy(), y


def read_usps(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = _Table(path, 257)
    first = 1 if table.is_libsvm else 0
    y, pixels = table.values[:, 0] - first, table.values[:, 1:]
    table.require(np.isin(y, range(10)), f"the label must be a whole number from {first} to {first + 9}")
    table.require(np.abs(pixels) <= 1, "pixels must lie between -1 and 1")
    table.require(pixels.min(1) < 0, "no pixel is negative, but blank pixels must be -1")
    return _as_bytes(pixels, -1, 1), y.astype(np.int64)


def read_semeion(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = _Table(path, 266)
    pixels, one_hot = table.values[:, :256], table.values[:, 256:]
    table.require(np.isin(table.values, (0, 1)), "every number must be 0 or 1")
    table.require(one_hot.sum(1) == 1, "exactly one of the last ten numbers must be 1")
    return _as_bytes(pixels, 0, 1), one_hot.argmax(1)


def read_two_digits(images: Path, labels: Path) -> tuple[np.ndarray, np.ndarray]:
    """No image is used twice, so no two splits share half of a sample."""
    x, y = read_mnist(images, labels)
    each = np.bincount(y, minlength=10).min() // 20
    rows = np.array([shuffled_rows(y, k, ("two digits", k))[: 20 * each] for k in range(10)])
    # [digit, left or right, the other digit, sample]
    rows = rows.reshape(10, 2, 10, each)
    left, right = (x[part.ravel(), :, 4:24] for part in (rows[:, 0], rows[:, 1].swapaxes(0, 1)))
    return np.pad(np.concatenate([left, right], 2), ((0, 0), (6, 6), (0, 0))), np.arange(100).repeat(each)


def read_cifar(path: Path, batches: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels in those files of CIFAR-10's binary archive whose names start with `batches`."""
    found = {}
    with explaining_faults(path), tarfile.open(path) as archive:
        for member in archive:
            if re.search(rf"(^|/){batches}\w*\.bin$", member.name) and (file := archive.extractfile(member)):
                check_bytes(str(path), member.offset_data + member.size)
                found[member.name] = file.read()
    content = b"".join(found[name] for name in sorted(found))
    if not content or len(content) % _CIFAR_RECORD:
        raise InputError(f"{path}: it is not the binary version of CIFAR-10, or it is incomplete.")
    records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
    return records[:, 1:].copy(), records[:, 0]


def _as_bytes(pixels: np.ndarray, blank: float, ink: float) -> np.ndarray:
    return np.rint((pixels.astype(np.float64) - blank) * (255 / (ink - blank))).astype(np.uint8)


class _Table:
    """The numbers of a text file with one sample a line.

    Lines hold `width` numbers, or are in LIBSVM form: a label, then `index:value` for values that are not 0.
    """

    def __init__(self, path: Path, width: int) -> None:
        self.path = path
        lines = dict(_lines(path))
        if not lines:
            raise InputError(f"{path}, line 1: the file is empty.")
        self._line_numbers = list(lines)
        self.is_libsvm = ":" in next(iter(lines.values()))
        parse = _libsvm_row if self.is_libsvm else _plain_row
        self.values = np.zeros((len(lines), width), np.float32)
        for row, (number, line) in zip(self.values, lines.items(), strict=True):
            try:
                parse(line, row)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {str(error)[:120]}.") from error

    def require(self, valid: np.ndarray, rule: str) -> None:
        """Refuses the first line that is not `valid`, which is [samples] or [samples, numbers]."""
        if not valid.all():
            raise InputError(f"{self.path}, line {self._line_numbers[np.argwhere(~valid)[0, 0]]}: {rule}.")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig", errors="replace")
    return ((number, line) for number, line in enumerate(text, 1) if line.strip())


def _plain_row(line: str, row: np.ndarray) -> None:
    fields = line.split()
    if len(fields) != len(row):
        raise ValueError(f"expected {len(row)} numbers separated by spaces, found {len(fields)}")
    row[:] = list(map(float, fields))


def _libsvm_row(line: str, row: np.ndarray) -> None:
    label, *pairs = line.split()
    row[0] = float(label)
    for pair in pairs:
        index, _, value = pair.partition(":")
        if not (value and index.isdecimal() and 0 < int(index) < len(row)):
            raise ValueError(f"expected index:value with an index from 1 to {len(row) - 1}, found {pair!r}")
        row[int(index)] = float(value)
