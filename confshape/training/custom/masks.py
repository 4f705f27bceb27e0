"""Dropout for modules that may run stacked.

Under `vmap`, PyTorch would draw all members' masks from one stream, so each member's would depend on its
neighbours. `nn.Dropout` layers are handed their masks instead, whether a member runs stacked or singly.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from confshape.training.custom.factory import Factory
from confshape.training.dropout import draw_keys, get_threshold_and_scale, mask
from confshape.training.streams import RandomStreams

_SAMPLES = 3
_CACHED_MASK_SIZE = 2**16


def dropout_rates(factory: Factory, module: nn.Module) -> np.ndarray:
    """The rate of each unit that one sample's forward pass may drop, in the order in which it meets them."""
    rates: list[float] = []

    def note(layer: nn.Dropout, x: Tensor) -> Tensor:
        if layer.training:
            rates.extend([layer.p] * (x.numel() // _SAMPLES))
        return x

    for layer in _layers(module):
        vars(layer)["forward"] = partial(note, layer)
    factory.attempt(module, _SAMPLES)
    return np.array(rates)


class Masks:
    """One epoch's masks, [members, samples, units]."""

    def __init__(
        self, rates: np.ndarray, seeds: Sequence[int], epoch: int, samples: int, device: torch.device
    ) -> None:
        unit_keys, sample_keys = draw_keys(RandomStreams(seeds, device), epoch, 0, len(rates), samples)
        self._units = unit_keys[:, None]
        self._samples = sample_keys[:, :, None]
        self._threshold, self._scale = get_threshold_and_scale(rates, device)

        # For each member that runs singly: the first position that is cached, and the masks from there on.
        self._cached: dict[int, tuple[int, Tensor]] = {}

    def compute_masks(self, members: slice | int, positions: slice) -> Tensor:
        return mask(self._units[members], self._samples[members, positions], self._threshold, self._scale)

    def get_member_masks(self, member: int, positions: slice) -> Tensor:
        """Return [samples, units]. Small masks are computed for many batches at once, at the cost of one."""
        first, masks = self._cached.get(member, (0, self._scale[:0]))
        if not first <= positions.start < positions.stop <= first + masks.shape[0]:
            first = positions.start
            stop = first + _CACHED_MASK_SIZE // len(self._scale)
            if stop <= positions.stop:
                return self.compute_masks(member, positions)
            masks = self.compute_masks(member, slice(first, stop))
            self._cached[member] = first, masks
        return masks[positions.start - first : positions.stop - first]


class Feed:
    """Deals the columns of one batch's masks to a module's dropout layers, in the order that they ask."""

    def __init__(self, module: nn.Module) -> None:
        self._left: Tensor | None = None
        for layer in _layers(module):
            vars(layer)["forward"] = partial(self._drop, layer)

    def load(self, masks: Tensor | None) -> None:
        """[samples, units], or None while scoring."""
        self._left = masks

    def _drop(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        if self._left is None or not layer.training:
            return nn.Dropout.forward(layer, x)
        sample_count, remaining_unit_count = self._left.shape
        unit_count = x.numel() // sample_count
        kept = self._left
        if unit_count < remaining_unit_count:
            kept, self._left = kept[:, :unit_count], kept[:, unit_count:]
        kept = kept if kept.shape == x.shape else kept.reshape(x.shape)
        return x.mul_(kept) if layer.inplace else x * kept


def _layers(module: nn.Module) -> list[nn.Dropout]:
    return [each for each in module.modules() if type(each) is nn.Dropout and 0 < each.p < 1]
