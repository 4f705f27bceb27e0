"""Turns what users hand to a model (arrays, data frames, images, files and folders) into samples."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from confshape.data import array_files, listing
from confshape.data.images import pictures, pixels
from confshape.data.preprocessing import Content, Preprocessing
from confshape.data.tables import files as table_files
from confshape.data.tables import frames
from confshape.errors import InputError


@dataclass(frozen=True, eq=False)
class Inputs:
    """Samples as networks read them, and where each came from: a file, or a place such as `x.npy[3]`."""

    x: np.ndarray
    sources: tuple[tuple[str, int | None], ...]

    @property
    def names(self) -> list[str]:
        return list(self.iterate_names())

    def iterate_names(self, escape: Callable[[str], str] = str) -> Iterator[str]:
        """Yield each sample's name. `escape` is called once for a source, and must not change an index."""
        for name, sample_count in self.sources:
            if sample_count is None:
                yield escape(name)
            else:
                prefix, _, suffix = escape(f"{name}[0]").rpartition("0")
                yield from (f"{prefix}{index}{suffix}" for index in range(sample_count))


@dataclass(frozen=True)
class Reader:
    preprocessing: Preprocessing

    def read(self, given: Any, name: str = "input") -> Inputs:
        if isinstance(given, Inputs):
            return given
        if isinstance(given, str | os.PathLike):
            return self._joined(map(self._file, self._files_in(given)))
        if pictures.is_image(given):
            return Inputs(self.preprocessing.for_images(name).from_image(given, name)[None], ((name, None),))
        if isinstance(given, Iterator):
            given = list(given)
        if frames.is_frame(given):
            return self._many(frames.from_frame(given, name), name)
        if not self.preprocessing.is_bytes:
            return self._rows(given, name)
        if not isinstance(given, list | tuple):
            given = pixels.as_array(given, name)
            if given.ndim and given.dtype.kind in "OU":
                given = given.tolist()
        if isinstance(given, list | tuple) and any(map(_stands_alone, given)):
            return self._each(given, name)
        return self._many(pixels.as_array(given, name), name)

    def _rows(self, given: Any, name: str) -> Inputs:
        """For a model of tables, in whose rows a text is a category and not a path."""
        if isinstance(given, list | tuple) and given and all(map(_stands_alone, given)):
            return self._each(given, name)
        if hasattr(given, "to_frame") and given.index.dtype.kind not in "iu":
            return self.read(given.to_dict(), name)
        x = pixels.as_array(given, name)
        if x.ndim == 1:
            # One row; or none, which still needs the table's width. The first name is the label's.
            x = x[None] if len(x) else x.reshape(0, len(self.preprocessing.column_names[1:]))
        return self._many(x, name)

    def _each(self, items: Sequence[Any], name: str) -> Inputs:
        return self._joined(self.read(item, f"{name}[{index}]") for index, item in enumerate(items))

    def _joined(self, parts: Iterable[Inputs]) -> Inputs:
        found = list(parts)
        if len(found) == 1:
            return found[0]
        sources = tuple(source for part in found for source in part.sources)
        return Inputs(np.concatenate([part.x for part in found]), sources)

    def _files_in(self, given: str | os.PathLike[str]) -> list[Path]:
        """The file itself, or the inputs at any depth of a folder, in the order of their names."""
        path = Path(given).expanduser()
        if os.fspath(given) and os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on overlong names)
            return [path]
        if not (os.fspath(given) and os.path.isdir(path)):  # noqa: PTH112
            raise InputError(f"{os.fspath(given)[:300] or repr('')}: there is no such file or folder.")
        is_bytes = self.preprocessing.is_bytes
        suffixes = array_files.SUFFIXES | (pictures.LISTED if is_bytes else table_files.LISTED)
        if found := listing.search(path, suffixes):
            return found
        kind = "images" if is_bytes else "tables"
        raise InputError(f"{path}: the folder holds no {kind} ({', '.join(sorted(suffixes))}).")

    def _file(self, path: Path) -> Inputs:
        suffix, name, preprocessing = table_files.suffix_of(path), str(path), self.preprocessing
        if suffix in array_files.SUFFIXES:
            return self._many(array_files.read_samples(path), name)
        if suffix in table_files.SUFFIXES or not (preprocessing.is_bytes or suffix in pictures.LISTED):
            sheet = table_files.read_table(
                path, preprocessing.column_names, keeps_empty=not preprocessing.is_bytes
            )
            return self._many(sheet.without([sheet.usual_label]) if preprocessing.is_bytes else sheet, name)
        return Inputs(preprocessing.for_images(name).from_file(path)[None], ((name, None),))

    def _many(self, content: Content, name: str) -> Inputs:
        x = self.preprocessing.samples(content, name)
        self.preprocessing.warn_of_unseen(content, name)
        return Inputs(x, ((name, len(x)),))


def _stands_alone(item: Any) -> bool:
    """Whether an item of a list is an input of its own, and not a row of one array."""
    return isinstance(item, str | os.PathLike) or pictures.is_image(item) or getattr(item, "ndim", 0) > 1
