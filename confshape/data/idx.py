"""IDX files, the form in which MNIST and its imitators are published."""

import math
from pathlib import Path

import numpy as np

from confshape.data.unpacking import read_bytes
from confshape.errors import InputError

_IDX_BYTES = b"\x00\x00\x08"


def read_idx_pair(
    images: Path, labels: Path, size: tuple[int, int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    x, y = _read_idx(images, size or ("height", "width")), _read_idx(labels, ())
    if len(x) != len(y):
        raise InputError(f"{images}, header: it holds {len(x):,} images, but {labels} has {len(y):,} labels.")
    return x, y


def _read_idx(path: Path, sample_shape: tuple[int | str, ...]) -> np.ndarray:
    """The bytes of an IDX file, as [samples, *sample_shape]. A side that has a name may be of any size."""
    content = read_bytes(path)
    if len(content) < 4 or not content.startswith(_IDX_BYTES):
        raise InputError(f"{path}, byte 0: not an IDX file of bytes; it starts with {content[:16]!r}.")
    start = 4 + 4 * content[3]
    if len(content) < start:
        raise InputError(f"{path}, byte {len(content)}: the file is truncated inside its header.")
    shape = tuple(np.frombuffer(content[4:start], ">u4").tolist())
    sides = zip(shape[1:], sample_shape, strict=True)
    if len(shape) != len(sample_shape) + 1 or any(isinstance(own, int) and own != n for n, own in sides):
        expected = " x ".join(map(str, ("samples", *sample_shape)))
        raise InputError(f"{path}, header: the shape is {' x '.join(map(str, shape))}, not {expected}.")
    size = start + math.prod(shape)
    if len(content) != size:
        fault = "truncated" if len(content) < size else "too long"
        raise InputError(
            f"{path}, byte {min(len(content), size):,}: the file is {fault}; "
            f"its header promises {shape[0]:,} samples in {size:,} bytes."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
