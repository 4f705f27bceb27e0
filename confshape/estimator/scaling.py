"""From the arrays that a user passes to the samples that networks read."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from confshape.errors import InputError

_MOST_CHANNELS = 4


class TableScale:
    """Each column to the mean 0 and variance 1 that it has in the training data."""

    def __init__(self, table: np.ndarray) -> None:
        self._scaler = StandardScaler().fit(table)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return self._scaler.transform(table).astype(np.float32)


class PixelScale:
    """Images as bytes with channels first. The range of the training pixels becomes 0 to 255."""

    def __init__(self, images: np.ndarray) -> None:
        if images.ndim > 4:
            raise InputError(f"X must be a table or images, of 2 to 4 axes; its shape is {images.shape}.")
        self._low, high = float(images.min()), float(images.max())
        self._factor = 255 / ((high - self._low) or 1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if images.ndim == 3:
            images = images[:, None]
        elif images.shape[3] <= _MOST_CHANNELS < images.shape[1]:
            images = np.moveaxis(images, 3, 1)
        if images.dtype == np.uint8 and (self._low, self._factor) == (0, 1):
            return images
        return np.rint((images - np.float32(self._low)) * self._factor).clip(0, 255).astype(np.uint8)
