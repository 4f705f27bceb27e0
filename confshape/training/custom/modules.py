"""A stack of a user's modules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from confshape.training.architectures import Architecture
from confshape.training.config import Member
from confshape.training.custom.factory import running_statistics, state_of, trained_of, untrained_of
from confshape.training.custom.masks import Feed, Masks
from confshape.training.custom.randomness import borrowed, reseed
from confshape.training.custom.stacking import Stacked, stackable_rates
from confshape.training.dropout import Dropout
from confshape.training.parameters import split_rows
from confshape.training.samples import Batch
from confshape.training.sizing import is_faster_stacked
from confshape.training.streams import Purpose, create_generator
from confshape.training.tensors import gather


@dataclass(frozen=True)
class _Run:
    """Neighbours that have equally many samples in a batch, and go through one forward pass."""

    members: slice
    samples: int

    @property
    def count(self) -> int:
        return self.members.stop - self.members.start


class Modules:
    """Each member has a module of its own, whose weights lie in the member's row of one matrix.

    A module never sees padding, since batch norm or any other layer might mix it into the true samples.
    """

    def __init__(self, architecture: Architecture, members: Sequence[Member], device: torch.device) -> None:
        self._architecture, self._profile, self._device = architecture, architecture.profile, device
        self._seeds = [member.seed for member in members]
        factory = architecture.factory
        self._modules = [factory.build(seed).to(device) for seed in self._seeds]
        self._parameters = [list(trained_of(module).values()) for module in self._modules]
        self.weights = torch.stack(
            [torch.cat([each.data.flatten() for each in own]) for own in self._parameters]
        )
        shapes = {name: tuple(each.shape) for name, each in trained_of(self._modules[0]).items()}
        self._trained = split_rows(shapes, self.weights)
        self._homes = [[view[row] for view in self._trained.values()] for row in range(len(members))]
        for row in range(len(members)):
            self._move_home(row)

        self._rates = stackable_rates(architecture)
        self._stacked = None if self._rates is None else Stacked(factory.build(0).to(device))
        self._untrained = _share_untrained(self._modules) if self._stacked else {}
        self._feeds = [Feed(module) for module in self._modules] if self._stacked else []
        self._leaves: dict[tuple[int, int], dict[str, Tensor]] = {}
        self._masks: Masks | None = None
        self._draws: list[int] = []
        # Those of the batch whose logits were computed last.
        self._runs: list[_Run] = []

    @contextmanager
    def training(self, epoch: int, samples: int) -> Iterator[dict[str, Dropout]]:
        masks = None
        if self._rates is not None and len(self._rates):
            masks = Masks(self._rates, self._seeds, epoch, samples, self._device)
        draws = [int(create_generator(seed, Purpose.MODULE, epoch).integers(2**32)) for seed in self._seeds]
        with self._mode(True, masks, draws):
            yield {}

    @contextmanager
    def scoring(self) -> Iterator[None]:
        with self._mode(False, None, [0] * len(self._seeds)):
            yield

    def logits(self, batch: Batch) -> Tensor:
        self._runs = list(self._divide(batch))
        parts = [self._forward(run, batch) for run in self._runs]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).mT

    def gradient(self, batch: Batch, logits: Tensor, logit_gradient: Tensor) -> Tensor:
        runs = self._runs
        leaves = [leaf for run in runs for leaf in self._leaves_of(run)]
        parts = iter(torch.autograd.grad(logits, leaves, logit_gradient, materialize_grads=True))
        if len(runs) == batch.members.stop - batch.members.start:
            # Members that ran singly need one concatenation in all, and `flatten` is free for a vector.
            return torch.cat([part.flatten() for part in parts]).view(len(runs), -1)
        rows = [torch.cat([next(parts).reshape(run.count, -1) for _ in self._trained], 1) for run in runs]
        return rows[0] if len(rows) == 1 else torch.cat(rows)

    def arrays(self, row: int) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in state_of(self._modules[row]).items()}

    def buffers(self, row: int) -> dict[str, Tensor]:
        module = self._modules[row]
        trained = {
            name for name, each in module.named_parameters(remove_duplicate=False) if each.requires_grad
        }
        return {name: tensor for name, tensor in state_of(module).items() if name not in trained}

    @contextmanager
    def _mode(self, training: bool, masks: Masks | None, draws: list[int]) -> Iterator[None]:
        self._masks, self._draws = masks, draws
        for module in self._modules:
            module.train(training)
        if self._stacked:
            self._stacked.module.train(training)
        with borrowed(self._device):
            yield

    def _divide(self, batch: Batch) -> Iterator[_Run]:
        first, group = batch.members.start, batch.group_size
        start, width = batch.positions.start, batch.rows.shape[1]
        for samples, equal in groupby(min(max(size - start, 0), width) for size in batch.sizes):
            count = group * len(list(equal))
            is_faster = min(count, samples) > 1 and is_faster_stacked(
                self._architecture, count, samples, self._device.type
            )
            step = count if self._stacked and is_faster else 1
            yield from (_Run(slice(at, at + step), samples) for at in range(first, first + count, step))
            first += count

    def _forward(self, run: _Run, batch: Batch) -> Tensor:
        """[members, samples, outputs], with zeros for the padding."""
        width, outputs = batch.rows.shape[1], self._architecture.outputs
        if not run.samples:
            return self.weights.new_zeros(run.count, width, outputs)
        group = batch.group_size
        first = (run.members.start - batch.members.start) // group
        places = slice(batch.positions.start, batch.positions.start + run.samples)
        # Members that read the same samples still get a copy each, since a module may write to its input.
        if self._stacked and run.count > 1:
            rows = batch.rows[first : first + run.count // group, : run.samples].repeat_interleave(group, 0)
            masks = self._masks.compute_masks(run.members, places) if self._masks else None
            logits = self._stacked(self._tensors_of(run), gather(batch.x, rows), masks)
        else:
            x = gather(batch.x, batch.rows[first, : run.samples])
            logits = self._singly(run.members.start, x, places, batch.step_index).reshape(1, -1, outputs)
        return functional.pad(logits, (0, 0, 0, width - run.samples)) if run.samples < width else logits

    def _singly(self, row: int, x: Tensor, places: slice, step: int) -> Tensor:
        module = self._modules[row]
        if self._feeds:
            self._feeds[row].load(self._masks.get_member_masks(row, places) if self._masks else None)
        else:
            reseed(self._draws[row] + step, self._device, self._profile.draws_beyond_torch)
        with running_statistics(module) if self._profile.needs_two and len(x) == 1 else nullcontext():
            logits = module(x)
        self._move_home(row)
        return logits

    def _move_home(self, row: int) -> None:
        """A module may point its weights at other memory, as a max-norm constraint or cuDNN's RNN does."""
        for parameter, home in zip(self._parameters[row], self._homes[row], strict=True):
            if parameter.data_ptr() != home.data_ptr():
                parameter.data = home.copy_(parameter.data)

    def _leaves_of(self, run: _Run) -> Sequence[Tensor]:
        if run.count == 1:
            return self._parameters[run.members.start]
        tensors = self._tensors_of(run)
        return [tensors[name] for name in self._trained]

    def _tensors_of(self, run: _Run) -> dict[str, Tensor]:
        if (key := (run.members.start, run.members.stop)) not in self._leaves:
            # With `.data`, one run's writes do not make autograd distrust what another has saved.
            self._leaves[key] = {
                name: tensor[run.members].data.requires_grad_(name in self._trained)
                for name, tensor in (self._trained | self._untrained).items()
            }
        return self._leaves[key]


def _share_untrained(modules: Sequence[nn.Module]) -> dict[str, Tensor]:
    """Each buffer and frozen weight, [members, *its shape]. The modules then use that memory."""
    owned = [untrained_of(module) for module in modules]
    shared = {name: torch.stack([each[name] for each in owned]) for name in owned[0]}
    for row, each in enumerate(owned):
        for name, tensor in each.items():
            tensor.data = shared[name][row]
    return shared
