"""Brings any image to one size and number of channels, and changes nothing else about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from confshape.data.images import pictures, pixels
from confshape.errors import InputError

# Files that all have one size keep it up to this side. Others are shrunk to the second.
_LONGEST_KEPT, _LONGEST_CHOSEN = 128, 64
_BYTES, _UNIT = (0.0, 255.0), (0.0, 1.0)
# A JPEG decodes many times faster at a fraction of its size. This much above the target, it hardly shows.
_DRAFT_FACTOR = 4


@dataclass(frozen=True)
class Resizing:
    """Images are stretched to `shape`, so that nothing is cut off."""

    shape: tuple[int, int, int]
    # The values in arrays that become the bytes 0 and 255.
    span: tuple[float, float] = _BYTES
    # If the training images came as a table: its columns, in the order of the pixels.
    columns: tuple[str, ...] = ()
    # The value in 16-bit and float images that becomes 255, if the training files had such.
    white: float | None = None
    # Whether the training arrays were faint, such as 0-16. Bytes then lie in `span` like other values.
    is_faint: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the stored record. Its keys are frozen."""
        return {
            "shape": self.shape,
            "span": self.span,
            "columns": self.columns,
            "white": self.white,
            "is_faint": self.is_faint,
        }

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Resizing":
        return cls(
            tuple(given["shape"]),
            tuple(given["span"]),
            tuple(given["columns"]),
            given.get("white"),
            given.get("is_faint", False),
        )

    def from_file(self, path: Path) -> np.ndarray:
        side = _DRAFT_FACTOR * max(self.shape[1:])
        self._refuse_if_normalised(str(path))
        return self._fitted(pictures.read_picture(path, self._channels(str(path)), side, self._white))

    def from_image(self, image: Any, name: str) -> np.ndarray:
        self._refuse_if_normalised(name)
        return self._fitted(pictures.decoded(image, name, self._channels(name), self._white))

    def from_array(self, values: np.ndarray, pixel_max: float | None, name: str) -> np.ndarray:
        images = pixels.as_images(values, self.shape, name)
        images = self._bytes(images, name) if pixel_max is None else pixels.as_bytes(images, pixel_max, name)
        if (planes := np.moveaxis(images, 3, 1)).shape[1:] == self.shape:
            return planes
        x = pixels.new_samples(len(images), self.shape, name)
        for index, image in enumerate(images):
            if image.shape[2] != self.shape[0]:
                image = pictures.decoded(pictures.as_image(image), name, self._channels(name))
            x[index] = self._resized(image)
        return x

    @property
    def _white(self) -> float | None:
        """A full pixel of a deep image, where the training data showed one."""
        if self.is_faint:
            return 255
        return self.white or (self.span[1] if self.span[1] > _BYTES[1] else None)

    def _fitted(self, image: np.ndarray) -> np.ndarray:
        if self.is_faint:
            image = pixels.stretched(np.atleast_3d(image)[None], *self.span)[0]
        return self._resized(image)

    def _refuse_if_normalised(self, name: str) -> None:
        if self.span[0] < 0:
            raise InputError(
                f"{name}: the training arrays were normalised, from {self.span[0]:.3g} to {self.span[1]:.3g}"
                ", and how is not known, so images and bytes cannot be read. Give arrays of floats that "
                "are normalised in the same way, or train on the raw images."
            )

    def _channels(self, name: str) -> int:
        if self.shape[0] not in (1, 3):
            raise InputError(f"{name}: the model reads arrays of {self.shape[0]} channels, not pictures.")
        return self.shape[0]

    def _resized(self, image: np.ndarray) -> np.ndarray:
        from PIL.Image import Resampling

        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        if planes.shape == self.shape:
            return planes
        size = self.shape[2], self.shape[1]
        return np.array([pictures.as_image(plane).resize(size, Resampling.BILINEAR) for plane in planes])

    def _bytes(self, images: np.ndarray, name: str) -> np.ndarray:
        if not len(images) or (images.dtype == np.uint8 and self.span == _BYTES):
            return images.astype(np.uint8, copy=False)
        if images.dtype == np.uint8:
            self._refuse_if_normalised(name)
            # Bytes beside training arrays of 0-1, or of more than 8 bits, are ordinary images.
            return pixels.stretched(images, *self.span) if self.is_faint else images
        lows, peaks = pixels.extremes(images, name)
        low, high = self.span
        if self.span == _BYTES and images.dtype.kind in "fb" and peaks.max() <= 1:
            low, high = _UNIT
        # New images may well exceed a span that was only measured.
        slack = (high - low) * (pixels.ROUNDING if self.span in (_BYTES, _UNIT) else 1)
        if self.is_faint:
            slack = max(slack, _BYTES[1] - high)
        fault = f"has values outside {low:g} to {high:g}, the range of the training images. {pixels.REMEDY}"
        pixels.refuse((lows < low - slack) | (peaks > high + slack), name, fault)
        return pixels.stretched(images, low, high)


def span_of(low: float, peak: float) -> tuple[float, float]:
    """The usual range in which these extremes lie; for others, such as standardised ones, their own."""
    if low < -pixels.ROUNDING * max(peak, 0):
        return low, max(peak, low + 1e-6)
    if peak <= 1 + pixels.ROUNDING:
        return _UNIT
    return _BYTES if pixels.FAINT < peak <= 255 * (1 + pixels.ROUNDING) else (0.0, peak)


def sound_size(sizes: np.ndarray) -> tuple[int, int]:
    """A height and width for images of these `sizes` [images, 2]."""
    usual = np.median(sizes, 0)
    if not ((sizes == sizes[0]).all() and usual.max() <= _LONGEST_KEPT):
        usual *= min(1, _LONGEST_CHOSEN / usual.max())
    height, width = (max(1, round(side)) for side in usual.tolist())
    return height, width
