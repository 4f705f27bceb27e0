"""Random affine warps of byte images. A sample's warp depends on the seed, the epoch and its row alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from confshape.data.dataset import Dataset
from confshape.training.config import STANDARD_WARP, Member, Warp
from confshape.training.streams import Purpose, RandomStreams
from confshape.training.tensors import resident

_STRESS_COPIES = 2
_MAX_FLOATS_PER_CALL = 2**25


def draw_maps(warp: Warp, shape: Sequence[int], stream: RandomStreams, epoch: int) -> Tensor:
    """Return the maps [samples, 2, 3] for images of `shape` [samples, channels, height, width].

    A map takes a pixel's (x, y, 1) in the warped image to its (x, y) in the original. It rotates, scales and
    shears about the centre. `stream` has one seed.
    """
    sample_count, _, height, width = shape
    draws = stream.draw_integers(5 * sample_count, Purpose.WARP, epoch).view(sample_count, 5).T / 2**31
    angle = warp.rotation * draws[0]
    zoom = 1 + warp.scale * draws[1]
    shear = warp.shear * draws[2]
    cos = angle.cos() / zoom
    sin = angle.sin() / zoom
    entries = []
    for from_x, from_y, size, shift in (
        (cos, shear * cos - sin, width, draws[3]),
        (sin, shear * sin + cos, height, draws[4]),
    ):
        centre = (size - 1) / 2 + warp.shift * size * shift
        entries += [from_x, from_y, centre - from_x * ((width - 1) / 2) - from_y * ((height - 1) / 2)]
    return torch.stack(entries, 1).view(sample_count, 2, 3)


def resample_images(x: Tensor, rows: Tensor, maps: Tensor, output: Tensor) -> None:
    """Write `x[rows]` under `maps` into `output`, interpolating linearly. Outside an image all is zero."""
    if x.is_cpu:
        # Loading Numba takes time that other devices need not spend.
        from confshape.training.kernel.resampling import resample_bytes

        resample_bytes(x.numpy(), rows.numpy(), maps.numpy(), output.numpy())
    else:
        resample_with_torch(x, rows, maps, output)


def resample_with_torch(x: Tensor, rows: Tensor, maps: Tensor, output: Tensor) -> None:
    """Do what `resample_images` does, on any device."""
    height, width = x.shape[2:]
    # `grid_sample` takes coordinates from -1 to 1.
    maps = torch.stack([maps[:, 0] * (2 / width), maps[:, 1] * (2 / height)], 1)
    maps[:, 0, 2] += 1 / width - 1
    maps[:, 1, 2] += 1 / height - 1
    from_x, from_y, offset = maps[:, None, None].unbind(-1)
    pixel_x = torch.arange(width, dtype=torch.float32, device=x.device)[:, None]
    pixel_y = torch.arange(height, dtype=torch.float32, device=x.device)[:, None, None]
    chunk_size = max(1, _MAX_FLOATS_PER_CALL // x.shape[1:].numel())
    for chunk in (slice(start, start + chunk_size) for start in range(0, len(rows), chunk_size)):
        grid = (from_y[chunk] * pixel_y + offset[chunk]) + from_x[chunk] * pixel_x
        output[chunk] = functional.grid_sample(x[rows[chunk]].float(), grid, align_corners=False).round_()


class WarpedImages:
    """The images that `members` train on, warped once for each warp seed and epoch."""

    def __init__(self, dataset: Dataset, members: Sequence[Member], warp: Warp, device: torch.device) -> None:
        self._x = resident(dataset, device)
        self._warp = warp
        classes_by_seed: dict[int, set[int]] = {member.warp_seed: set() for member in members}
        for member in members:
            classes = range(len(dataset.labels)) if member.irrelevant else member.classes
            classes_by_seed[member.warp_seed].update(classes)
        is_used = np.stack([np.isin(dataset.y, list(classes)) for classes in classes_by_seed.values()])
        self._streams = [RandomStreams([seed], device) for seed in classes_by_seed]
        self._source_rows = [torch.from_numpy(np.flatnonzero(mask)).to(device) for mask in is_used]
        self._images = self._x.new_empty(int(is_used.sum()), *self._x.shape[1:])
        # For each seed and each row of the data set, the row of `_images`.
        self._image_rows = torch.from_numpy(is_used.cumsum(dtype=np.int32) - 1).to(device)
        seed_indices = {seed: index for index, seed in enumerate(classes_by_seed)}
        offsets = [[seed_indices[member.warp_seed] * len(dataset)] for member in members]
        self._offsets = torch.tensor(offsets).to(device)

    def draw_images(self, epoch: int) -> Tensor:
        """Return the epoch's images, always in the same memory."""
        outputs = self._images.split([len(rows) for rows in self._source_rows])
        for stream, rows, output in zip(self._streams, self._source_rows, outputs, strict=True):
            resample_images(self._x, rows, draw_maps(self._warp, self._x.shape, stream, epoch)[rows], output)
        return self._images

    def find_rows(self, samples: Tensor) -> Tensor:
        """Map rows of the data set, [members, samples], to rows of the warped images."""
        return self._image_rows[samples + self._offsets]


def create_stress_dataset(train: Dataset, device: str = "cpu") -> Dataset:
    """Return warped copies of the training images. All networks get the same ones, so that losses compare."""
    x = resident(train, torch.device(device))
    stream = RandomStreams([0], x.device)
    rows = torch.arange(len(train), device=x.device)
    copies = x.new_empty(_STRESS_COPIES, *x.shape)
    for index, copy in enumerate(copies):
        resample_images(x, rows, draw_maps(STANDARD_WARP, x.shape, stream, index), copy)
    return Dataset(copies.flatten(0, 1).cpu().numpy(), np.tile(train.y, _STRESS_COPIES), train.labels)
