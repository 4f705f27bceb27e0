"""Decodes image files of any common kind to grey or colour bytes."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from confshape.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 80_000_000
SUFFIXES = frozenset(
    f".{each}"
    for each in "png jpg jpeg jfif bmp gif tif tiff webp avif pbm pgm ppm pnm".split()  # noqa: SIM905
)
# HEIC cannot be decoded, but passing over it in a folder would hide that those images are missing.
LISTED = SUFFIXES | {".heic", ".heif"}
# Pillow knows more, and hands some of them to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
# EXIF's orientations from 5 on exchange height and width.
_ORIENTATION, _FIRST_TURNED = 0x0112, 5
_JPEG_END = b"\xff\xd9"


@dataclass(frozen=True, eq=False)
class Pictures:
    """Image files that are not yet decoded."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def forms(self) -> np.ndarray:
        """Each one's channels, upright height and width, and whether it is deep. Refuses damaged files."""
        return np.array([_form(path) for path in self.paths])

    def white(self, rows: np.ndarray) -> float | None:
        """The one value of a full pixel for the deep images among these, if there are any."""
        peaks = [_peak(self.paths[row]) for row in rows if self.forms[row, 3]]
        return _white(max(peaks)) if peaks else None


def is_image(given: Any) -> bool:
    # Nothing is one unless Pillow has been imported.
    return isinstance(given, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def as_image(values: np.ndarray) -> "Image":
    """From bytes [height, width] or [height, width, channels]."""
    from PIL import Image

    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def read_picture(
    path: Path, channels: int = 1, least_side: int | None = None, white: float | None = None
) -> np.ndarray:
    """The file's image as `decoded` gives it. With `least_side`, a JPEG may come shrunk towards that."""
    with _opened(path) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        return decoded(image, str(path), channels, white)


def decoded(image: "Image", name: str, channels: int = 1, white: float | None = None) -> np.ndarray:
    """Bytes [height, width], or with 3 channels [height, width, 3]: upright, and nowhere transparent.

    `white` is a full pixel of a 16-bit or float image. Without it, the image's brightest pixel tells.
    """
    from PIL import ImageOps

    with _decoding(image, name):
        upright = ImageOps.exif_transpose(image)
        if is_deep(upright):
            upright = as_image(_deep_grey(np.asarray(upright), white))
        mode = "L" if channels == 1 else "RGB"
        return np.asarray(
            _on_ground(upright, mode) if upright.has_transparency_data else upright.convert(mode)
        )


def _opened(path: Path) -> "Image":
    """The content decides the format, not the name."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError(f"{path}: not an image in one of the formats {', '.join(_FORMATS)}.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: the image has more than the limit of {MOST_PIXELS:,} pixels.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read the image: {error}.") from None


@contextmanager
def _decoding(image: "Image", name: str) -> Iterator[None]:
    if not 0 < image.width * image.height <= MOST_PIXELS:
        raise InputError(
            f"{name}: the image has {image.width:,} x {image.height:,} pixels; "
            f"it must have from 1 to {MOST_PIXELS:,}."
        )
    try:
        # A phone's MPO file is a JPEG with previews behind it.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise ValueError("it has several frames or pages; save each as a file of its own")
        yield
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        raise InputError(f"{name}: cannot read the image: {error}.") from None


def _form(path: Path) -> tuple[int, int, int, bool]:
    """A PNG's checksums, and a JPEG's end marker, tell that it is whole at a fraction of decoding's cost."""
    with _opened(path) as image, _decoding(image, str(path)):
        is_turned = "exif" in image.info and image.getexif().get(_ORIENTATION) in range(_FIRST_TURNED, 9)
        height, width = image.size if is_turned else image.size[::-1]
        if image.format == "PNG" and image.mode != "P":
            image.verify()
        elif not (image.format in ("JPEG", "MPO") and _ends_with(path, _JPEG_END)):
            image.load()
        return 1 if is_grey(image) else 3, height, width, is_deep(image)


def _ends_with(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(-len(marker), os.SEEK_END)
        return file.read() == marker


def is_grey(image: "Image") -> bool:
    if image.mode == "P":
        return not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
    return image.mode[0] in "1LIF" and image.mode != "LAB"


def is_deep(image: "Image") -> bool:
    return image.mode[0] in "IF"


def _peak(path: Path) -> float:
    with _opened(path) as image, _decoding(image, str(path)):
        return _brightest(np.asarray(image))


def _brightest(values: np.ndarray) -> float:
    if not (values.min() >= 0 and values.max() < 2**16):
        raise ValueError("its pixels do not lie between 0 and 65,535")
    return float(values.max())


def _white(peak: float) -> float:
    """Few files use their whole depth, so this is the least usual one that holds `peak`."""
    return next(top for top in (1, 2**8 - 1, 2**12 - 1, 2**16 - 1, 2**16) if peak <= top)


def _deep_grey(values: np.ndarray, white: float | None) -> np.ndarray:
    """Pillow would clip these at 255."""
    peak = _brightest(values)
    return np.rint((values * np.float32(255 / (white or _white(peak)))).clip(0, 255)).astype(np.uint8)


def _on_ground(image: "Image", mode: str) -> "Image":
    from PIL import Image

    colours = image.convert("RGBA")
    grey, alpha = np.moveaxis(np.asarray(colours.convert("LA")), -1, 0)
    ground = Image.new("L", image.size, _ground(grey, alpha)).convert(mode)
    return Image.composite(colours.convert(mode), ground, as_image(alpha))


def _ground(grey: np.ndarray, alpha: np.ndarray) -> int:
    visible = grey[alpha > alpha.max() // 2]
    if not visible.size:
        return 0
    usual = int(np.median(visible))
    is_sheet = visible.size > grey.size / 2 and np.ptp(visible) > 64
    # What is visible is either a sheet with ink on it, or bare ink, which must stand out from its ground.
    if is_sheet:
        return usual
    return 255 if usual < 128 else 0
