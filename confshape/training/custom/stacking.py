"""Running many members of a user's network in one pass, and finding out whether that works."""

import warnings
from functools import cache
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from confshape.training.architectures import Architecture
from confshape.training.custom.factory import CPU, Factory, trained_of, untrained_of
from confshape.training.custom.masks import Feed, Masks, dropout_rates
from confshape.training.custom.randomness import borrowed

_SAMPLES = 5
# Larger networks gain nothing from stacking, and the trial would hold several copies of them.
_MOST_WEIGHTS = 5_000_000


class Stacked:
    """A module that takes its tensors from outside, each with a leading axis of members."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._feed = module, Feed(module)

    def __call__(self, tensors: dict[str, Tensor], x: Tensor, masks: Tensor | None) -> Tensor:
        return torch.vmap(self._one, (0, 0, None if masks is None else 0))(tensors, x, masks)

    def _one(self, tensors: dict[str, Tensor], x: Tensor, masks: Tensor | None) -> Tensor:
        self._feed.load(masks)
        return torch.func.functional_call(self.module, tensors, (x,))


@cache
def stackable_rates(architecture: Architecture) -> np.ndarray | None:
    """The network's dropout rates if it gives the same results stacked as singly, or else None."""
    size = sum(map(prod, architecture.parameter_shapes.values()))
    if architecture.profile.draws_beyond_torch or size > _MOST_WEIGHTS:
        return None
    factory = architecture.factory
    with borrowed(CPU), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # `vmap` warns where it has no rule for an operation and would loop over the members.
        warnings.filterwarnings("error", "There is a performance drop")
        try:
            rates = dropout_rates(factory, factory.build(0))
            for training in (True, False):
                _compare(factory, rates, training)
        except Exception:
            # Branching on values, drawing random numbers and replacing buffers each fail in their own way.
            return None
    return rates


def _compare(factory: Factory, rates: np.ndarray, training: bool) -> None:
    seeds = 0, 1
    modules = [factory.build(seed).train(training) for seed in seeds]
    owned = [trained_of(module) | untrained_of(module) for module in modules]
    tensors = {name: torch.stack([each[name].detach() for each in owned]) for name in owned[0]}
    leaves = [tensors[name].requires_grad_() for name in trained_of(modules[0])]
    x = factory.examples(len(seeds) * _SAMPLES).unflatten(0, (len(seeds), -1))
    masks = (
        Masks(rates, seeds, 0, _SAMPLES, CPU).compute_masks(slice(None), slice(None)) if training else None
    )
    logits = Stacked(factory.build(0).train(training))(tensors, x.clone(), masks)
    together = [logits, *_gradients(logits, leaves), *tensors.values()]
    for i, module in enumerate(modules):
        Feed(module).load(None if masks is None else masks[i])
        own = module(x[i].clone())
        after = trained_of(module) | untrained_of(module)
        alone = [own, *_gradients(own, list(trained_of(module).values())), *after.values()]
        for stacked, single in zip(together, alone, strict=True):
            # The bounds are far from rounding, so that every machine comes to the same verdict.
            if not torch.allclose(
                stacked[i], single, rtol=1e-2, atol=1e-3 * (1 + float(single.detach().double().norm()))
            ):
                raise ValueError("Stacking changes the results.")
        if any(after[name] is not tensor for name, tensor in owned[i].items()):
            raise ValueError("A buffer is replaced, not changed in place.")


def _gradients(logits: Tensor, leaves: list) -> tuple[Tensor, ...]:
    return torch.autograd.grad(logits.square().sum(), leaves, materialize_grads=True)
