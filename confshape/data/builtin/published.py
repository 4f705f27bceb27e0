"""What describes a built-in set, and how its parts are loaded and checked against that."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from confshape.data.dataset import Dataset
from confshape.data.files import File
from confshape.data.images.frame import Frame
from confshape.data.splitting.drawing import TEST_SHARE, in_fixed_test
from confshape.data.splitting.sampling import share_of
from confshape.errors import InputError

Part = Literal["train", "test"]
# (the paths of a part's files) -> (images as bytes, class indices)
Reader = Callable[..., tuple[np.ndarray, np.ndarray]]

_DIGITS = tuple("0123456789")


@dataclass(frozen=True)
class Published:
    """A part of a set as its publisher ships it: the files, and the size of each class."""

    files: tuple[File, ...]
    counts: tuple[int, ...]
    # Where both parts lie in one file: this part's reader.
    read: Reader | None = None


@dataclass(frozen=True)
class Builtin:
    """A data set known by name. Where none is published, its test part is a fixed fifth of each class."""

    name: str
    credit: str
    # Only handwriting has a frame. Other sets give their `image_shape`.
    frame: Frame | None
    read: Reader
    main: Published
    test: Published | None = None
    labels: tuple[str, ...] = _DIGITS
    image_shape: tuple[int, int, int] = (1, 28, 28)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (1, self.frame.size, self.frame.size) if self.frame else self.image_shape

    @property
    def counts(self) -> tuple[int, ...]:
        """The size of each class in the training part."""
        return tuple(size - (0 if self.test else share_of(size, TEST_SHARE)) for size in self.main.counts)

    def load(self, part: Part, cache: Path) -> Dataset:
        if self.test:
            return self._load(self.test if part == "test" else self.main, cache)
        whole = self._load(self.main, cache)
        return whole.take(np.flatnonzero(in_fixed_test(whole.y, self.labels) == (part == "test")))

    def load_independent(self, cache: Path) -> Dataset:
        """What a model trained on another set is scored on: the published test part, or else everything."""
        return self._load(self.test or self.main, cache)

    def _load(self, published: Published, cache: Path) -> Dataset:
        paths = [file.locate(cache) for file in published.files]
        x, y = (published.read or self.read)(*paths)
        counts = tuple(np.bincount(y, minlength=len(self.labels)).tolist())
        if counts != published.counts:
            raise InputError(
                f"{paths[-1] if paths else self.name}: the file is incomplete, or is not this part of "
                f"{self.name}. It holds {len(y):,} samples, by class {list(counts)}; "
                f"expected {sum(published.counts):,}, by class {list(published.counts)}."
            )
        return Dataset(x.reshape(-1, *self.shape), y.astype(np.int64), self.labels)
