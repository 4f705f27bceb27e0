"""Brings a scan, photo or drawing of one character into a set's frame: light ink on black."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from confshape.data.images import frame, pictures, pixels
from confshape.data.images.boxes import inside_of_box
from confshape.data.images.frame import Frame

# Larger pictures are shrunk first. A character a tenth as high still keeps more pixels than any frame has.
_LONGEST_SIDE = 512
# Ink covers up to 62 % of the border in the training parts of the built-in sets. More light is paper.
_LIGHT_BORDER = 0.65
# Shares of full ink: what is fainter on uneven paper is grain, and what is darker is a stroke.
_GRAIN, _STROKE = 0.3, 0.25
# A blot with less than this share of the largest one's area is dust.
_DUST = 0.05
# A pen's line would fade away when shrunk, so it is widened to this share of the character's size.
_LEAST_STROKE = 0.1


@dataclass(frozen=True)
class Framing:
    """How pictures become samples. Without `reframe` they keep their margins, and are only resized."""

    frame: Frame
    reframe: bool = True

    def to_json(self) -> dict[str, Any]:
        """Return the stored record. Its keys are frozen."""
        frame_record = {
            "size": self.frame.size,
            "box": self.frame.box,
            "stretched": self.frame.stretched,
            "mass_centre": self.frame.mass_centre,
        }
        return {"frame": frame_record, "reframe": self.reframe}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Framing":
        """Invert `to_json`."""
        frame_record = record["frame"]
        stored_frame = Frame(
            size=frame_record["size"],
            box=tuple(frame_record["box"]),
            stretched=frame_record["stretched"],
            mass_centre=frame_record["mass_centre"],
        )
        return cls(stored_frame, record["reframe"])

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.frame.size, self.frame.size

    def from_set(self, images: np.ndarray, source: Frame) -> np.ndarray:
        """Another set's samples, exactly as a sweep scores them."""
        if self.reframe:
            return frame.reframe(images, source, self.frame)
        return frame.resize(images, self.frame.size)

    def from_file(self, path: Path) -> np.ndarray:
        return self._from_grey(pictures.read_picture(path), str(path))

    def from_image(self, image: Any, name: str) -> np.ndarray:
        return self._from_grey(pictures.decoded(image, name), name)

    def from_array(self, values: np.ndarray, pixel_max: float | None, name: str) -> np.ndarray:
        images = pixels.as_bytes(pixels.as_images(values, self.shape, name), pixel_max, name)
        if (planes := np.moveaxis(images, 3, 1)).shape[1:] == self.shape:
            _warn_of_inverted(planes, name)
            return planes
        x = pixels.new_samples(len(images), self.shape, name)
        for index, image in enumerate(images):
            x[index] = self.from_image(pictures.as_image(image), f"{name}[{index}]")
        return x

    def _from_grey(self, grey: np.ndarray, name: str) -> np.ndarray:
        """Bytes [height, width] -> a sample [1, size, size]."""
        sample = self._redrawn(grey)
        if not sample.any():
            warnings.warn(f"{name} is blank, so its label means nothing.", stacklevel=2)
        return sample

    def _redrawn(self, grey: np.ndarray) -> np.ndarray:
        if grey.shape == self.shape[1:]:
            if not _looks_inverted(grey):
                return grey[None]
            if np.median(_border(grey)) == 255:
                return 255 - grey[None]
        ink = _ink(grey := _shrunk(grey))
        if self.reframe and (inside := inside_of_box(ink >= _STROKE)):
            ink = _ink(grey[inside])
        if not ink.any():
            return np.zeros(self.shape, np.uint8)
        square = _squared(_bold(_cropped(ink)) if self.reframe else ink)
        return self.from_set(square[None, None], Frame(len(square), (len(square), len(square))))[0]


def _warn_of_inverted(x: np.ndarray, name: str) -> None:
    glance = x[:1000, 0]
    if _looks_inverted(glance).sum() > len(glance) / 2:
        warnings.warn(
            f"{name} looks like dark ink on a light ground, but the model reads light on dark, and an "
            "array of its own size is used as it is. Invert the array, or pass images.",
            stacklevel=2,
        )


def _looks_inverted(images: np.ndarray) -> np.ndarray:
    """Whether each of [..., height, width] is dark on light."""
    middle = images.min((-2, -1)) / 2 + images.max((-2, -1)) / 2
    return (_border(images) > middle[..., None]).mean(-1) > _LIGHT_BORDER


def _border(images: np.ndarray) -> np.ndarray:
    sides = images[..., 0, :], images[..., -1, :], images[..., 1:-1, 0], images[..., 1:-1, -1]
    return np.concatenate(sides, -1)


def _shrunk(grey: np.ndarray) -> np.ndarray:
    return np.asarray(pictures.as_image(grey).reduce(math.ceil(max(grey.shape) / _LONGEST_SIDE)))


def _ink(grey: np.ndarray) -> np.ndarray:
    """From 0 for the ground, which is what the border mostly shows, to 1 for full ink."""
    border = _border(grey)
    is_even = (border == np.median(border)).mean() > 0.5
    contrast = grey - (np.median(border) if is_even else _lighting(grey))
    ink = contrast if contrast.max() >= -contrast.min() else -contrast
    if ink.max() < 1:
        return np.zeros(grey.shape)
    grain = 0 if is_even else _GRAIN
    # Not the very strongest, which may be a speck.
    full = np.quantile(ink[ink >= _GRAIN * ink.max()], 0.75)
    return ((ink / full - grain) / (1 - grain)).clip(0, 1)


def _lighting(grey: np.ndarray) -> np.ndarray:
    """The plane through the half of the border that is most alike, which leaves out ink that touches it."""
    basis = np.stack([np.ones(grey.shape), *np.indices(grey.shape)])
    places, values = _border(basis).T, _border(grey)
    plane = np.array([np.median(values), 0, 0])
    for _ in range(3):
        misses = np.abs(values - places @ plane)
        near = misses <= np.median(misses)
        plane = np.linalg.lstsq(places[near], values[near])[0]
    return np.tensordot(plane, basis, 1)


def _cropped(ink: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    blots, _ = ndimage.label(ink >= _STROKE, np.ones((3, 3)))
    areas = np.bincount(blots.ravel())
    areas[0] = 0
    rows, columns = np.nonzero((areas >= _DUST * areas.max())[blots])
    return ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _bold(ink: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    outline = np.hypot(*np.gradient(np.pad(ink, 2))).sum()
    # A stroke's area is its width times half of its outline.
    missing = int(_LEAST_STROKE * max(ink.shape) - 2 * ink.sum() / outline)
    return ndimage.maximum_filter(np.pad(ink, missing), missing + 1) if missing > 0 else ink


def _squared(ink: np.ndarray) -> np.ndarray:
    gaps = [max(ink.shape) - side for side in ink.shape]
    return np.rint(255 * np.pad(ink, [(gap // 2, gap - gap // 2) for gap in gaps])).astype(np.uint8)
