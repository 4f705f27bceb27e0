"""Dropout masks from one multiplication.

Each epoch a member draws an odd 32-bit key for every unit and for every place in its order. A unit is
kept for a sample when the two keys' product, wrapped to 32 bits, reaches a threshold. Multiplying by
an odd number permutes the odd numbers, so the draws are exactly independent over one sample's units
and over one unit's samples. The masks are the same on every device, and none has to be stored.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from confshape.training.architectures import Architecture
from confshape.training.config import Member
from confshape.training.streams import Purpose, RandomStreams
from confshape.training.tensors import as_floats

# Where the dropout on a network's inputs is filed, beside those that follow a named layer.
INPUT = "input"


class Dropout(NamedTuple):
    """One place in the network at which some member drops units."""

    unit_keys: Tensor  # int32 [members, units]
    sample_keys: Tensor  # int32 [members, samples]
    threshold: Tensor  # int32 [members]
    scale: Tensor  # float32 [members]

    def part(self, members: slice, samples: slice) -> "Dropout":
        units, keys, threshold, scale = self
        return Dropout(units[members], keys[members, samples], threshold[members], scale[members])

    def on_features(self, x: Tensor) -> Tensor:
        """Apply to [groups, units, samples], following its memory order."""
        units, samples, threshold, scale = self
        if 1 < len(x) < len(units):
            x = x.repeat_interleave(len(units) // len(x), 0)
        threshold, scale = threshold.view(-1, 1, 1), scale.view(-1, 1, 1)
        if x.stride(1) == 1:
            return _drop(x.mT, units[:, None], samples[..., None], threshold, scale).mT
        return _drop(x, units[..., None], samples[:, None], threshold, scale)

    def on_images(self, x: Tensor) -> Tensor:
        """Apply to [samples, members * channels, height, width] in channels-last memory order."""
        units, samples, threshold, scale = self
        pixels = x.permute(0, 2, 3, 1).unflatten(3, (len(units), -1))
        units = units.view(len(units), -1, *x.shape[2:]).permute(2, 3, 0, 1).contiguous()
        dropped = _drop(pixels, units, samples.T[:, None, None, :, None], threshold[:, None], scale[:, None])
        return dropped.flatten(3).permute(0, 3, 1, 2)


def _drop(x: Tensor, unit_keys: Tensor, sample_keys: Tensor, threshold: Tensor, scale: Tensor) -> Tensor:
    return x * mask(unit_keys, sample_keys, threshold, scale, x.dtype)


def mask(
    unit_keys: Tensor,
    sample_keys: Tensor,
    threshold: Tensor,
    scale: Tensor,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    return (unit_keys * sample_keys).ge_(threshold).to(dtype).mul_(scale)


def get_threshold_and_scale(rates: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    threshold = (np.floor(rates * 2**32) - 2**31).astype(np.int32)
    return torch.from_numpy(threshold).to(device), as_floats(1 / (1 - rates), device)


class DropoutSampler:
    """Draws each epoch's dropout keys on the device, for the layers at which some member drops units."""

    def __init__(self, architecture: Architecture, members: Sequence[Member], device: torch.device) -> None:
        self._streams = RandomStreams((member.seed for member in members), device)
        self._layers: dict[str, tuple[int, int, Tensor, Tensor]] = {}
        for index, (name, setting, unit_count) in enumerate(_find_dropout_layers(architecture)):
            rates = np.array([getattr(member, setting) for member in members], np.float64)
            if rates.any():
                self._layers[name] = index, unit_count, *get_threshold_and_scale(rates, device)

    def draw_dropouts(self, epoch: int, sample_count: int) -> dict[str, Dropout]:
        """Return one epoch's dropout, by the name of the layer that it follows."""
        return {
            name: Dropout(*draw_keys(self._streams, epoch, index, unit_count, sample_count), threshold, scale)
            for name, (index, unit_count, threshold, scale) in self._layers.items()
        }


def _find_dropout_layers(architecture: Architecture) -> Iterator[tuple[str, str, int]]:
    if setting := architecture.family.input_dropout:
        yield INPUT, setting, prod(architecture.shape)
    for layer in architecture.layers:
        if layer.dropout:
            yield layer.name, layer.dropout, prod(layer.outputs)


def draw_keys(
    streams: RandomStreams, epoch: int, layer_index: int, unit_count: int, sample_count: int
) -> tuple[Tensor, Tensor]:
    """Return the odd keys of the units and of the samples, each int32 [members, count]."""
    # Sample keys come last, so that a longer neighbour only adds to a member's draws.
    keys = streams.draw_integers(unit_count + sample_count, Purpose.DROPOUT, epoch, layer_index).bitwise_or_(
        1
    )
    return keys[:, :unit_count].contiguous(), keys[:, unit_count:]
