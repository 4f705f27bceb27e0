"""Putting arrays on a device, and reading samples there."""

import warnings
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from confshape.data.dataset import Dataset

_RESIDENT: WeakKeyDictionary[Dataset, dict[torch.device, Tensor]] = WeakKeyDictionary()


def as_floats(values: ArrayLike, device: torch.device) -> Tensor:
    """A copy in float32."""
    return torch.tensor(np.asarray(values), dtype=torch.float32).to(device)


def as_tensor(x: np.ndarray, device: torch.device) -> Tensor:
    """Bytes stay bytes and all else becomes float32. On the CPU the result shares memory: only read it."""
    x = np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(x).to(device)


def resident(dataset: Dataset, device: torch.device) -> Tensor:
    """The samples on the device, where they stay for as long as the data set lives."""
    copies = _RESIDENT.setdefault(dataset, {})
    if device not in copies:
        copies[device] = as_tensor(dataset.x, device)
    return copies[device]


def take(x: Tensor, rows: Tensor) -> Tensor:
    """A copy of `x[rows.flatten()]`."""
    return x.index_select(0, rows.flatten())


def gather(x: Tensor, rows: Tensor) -> Tensor:
    """A copy of `x[rows]` as the floats that networks read."""
    batch = x.index_select(0, rows) if rows.ndim == 1 else take(x, rows).view(rows.shape + x.shape[1:])
    return batch.float().div_(255) if x.dtype == torch.uint8 else batch
