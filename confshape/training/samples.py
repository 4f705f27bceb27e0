"""Which samples each member of a stack reads, and in which order."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import gcd
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from confshape.data.dataset import Dataset
from confshape.training.augmentation import WarpedImages
from confshape.training.config import Member, Warp
from confshape.training.dropout import Dropout
from confshape.training.streams import Purpose, RandomStreams
from confshape.training.tensors import resident

_MAX_TARGETS_PER_CALL = 2**16
# Values that replace an output index: padding, and a sample of none of the member's classes.
PADDING = -1
_IRRELEVANT = -2


class Batch(NamedTuple):
    # Counted from 0 within the pass.
    step_index: int
    # The members that read the batch, and its positions in their orders.
    members: slice
    positions: slice
    # The inputs are `x[rows]`, [groups, samples]. Where `x` is warped, `samples` are the data set's rows.
    x: Tensor
    rows: Tensor
    samples: Tensor
    outputs: Tensor
    # One-hot, [members, classes, samples]; all zero for padding and for irrelevant samples.
    targets: Tensor
    # How many samples each group has in the whole pass.
    sizes: list[int]
    # A built-in network's, by the layer that each follows.
    dropouts: dict[str, Dropout]

    @property
    def group_size(self) -> int:
        """How many members read each group's samples."""
        return (self.members.stop - self.members.start) // len(self.sizes)

    @property
    def has_padding(self) -> bool:
        return min(self.sizes) < self.positions.start + self.rows.shape[1]

    def get_sample_mask(self) -> Tensor:
        """Return 1 for a sample and 0 for padding, [members, samples]."""
        return (self.outputs != PADDING).float().repeat_interleave(self.group_size, 0)


class SampleTable(NamedTuple):
    """One pass over a data set. A group is a run of members that read the same samples.

    `rows`, `samples` and `outputs` are int32 [groups, largest size], with the meanings that `Batch` gives.
    """

    x: Tensor
    rows: Tensor
    samples: Tensor
    outputs: Tensor
    sizes: list[int]
    group_size: int
    class_count: int

    def encode_targets(self, outputs: Tensor) -> Tensor:
        """Return one-hot targets [groups, classes, samples] for output indices [groups, samples]."""
        classes = torch.arange(self.class_count, dtype=torch.int32, device=outputs.device)
        return (outputs[:, None] == classes[:, None]).float()

    def repeat_for_members(self, values: Tensor) -> Tensor:
        """Expand the first axis from groups to members."""
        if self.group_size == 1:
            return values
        return values[:, None].expand(-1, self.group_size, -1, -1).flatten(0, 1)

    def iterate_batches(
        self, batch_size: int, max_groups: int, dropouts: Mapping[str, Dropout] | None = None
    ) -> Iterator[Batch]:
        """Yield batches of at most `max_groups` groups. `sizes` must be in descending order for training."""
        # Targets and views are made for a run of batches at once, since they are a good part of a small step.
        targets_per_batch = min(len(self.sizes), max_groups) * self.class_count * batch_size
        max_run_length = max(1, _MAX_TARGETS_PER_CALL // targets_per_batch)
        for steps, groups in _split_runs(self.sizes, batch_size, max_groups, max_run_length):
            region = groups, slice(steps.start * batch_size, steps.stop * batch_size)
            members = slice(groups.start * self.group_size, groups.stop * self.group_size)
            arrays = self.rows[region], self.samples[region], self.outputs[region]
            splits = (array.split(batch_size, -1) for array in (*arrays, self.encode_targets(arrays[2])))
            for step_index, rows, samples, outputs, targets in zip(steps, *splits, strict=True):
                positions = slice(step_index * batch_size, (step_index + 1) * batch_size)
                yield Batch(
                    step_index,
                    members,
                    positions,
                    self.x,
                    rows,
                    samples,
                    outputs,
                    self.repeat_for_members(targets),
                    self.sizes[groups],
                    {name: dropout.part(members, positions) for name, dropout in (dropouts or {}).items()},
                )


def get_epoch_size(member: Member, class_sizes: np.ndarray) -> int:
    """Return the number of samples that a member trains on in an epoch."""
    relevant_count = int(class_sizes[list(member.classes)].sum())
    irrelevant_count = min(round(relevant_count * member.irrelevant), int(class_sizes.sum()) - relevant_count)
    return relevant_count + irrelevant_count


def get_batch_sharing_key(member: Member) -> tuple:
    """Return a key that is equal for members that train on the same batches."""
    return member.warp_seed, member.classes, member.seed, member.irrelevant


class _GroupIndex:
    """The rows of each group's classes in ascending order, followed by the other rows up to `width`."""

    def __init__(
        self, dataset: Dataset, members: Sequence[Member], keys: Sequence[tuple], device: torch.device
    ) -> None:
        self.group_size = gcd(*(len(list(run)) for _, run in groupby(keys)))
        # The first member of each group stands for it.
        self.members = members[:: self.group_size]
        self.x = resident(dataset, device)
        self._y = torch.tensor(dataset.y, dtype=torch.int64).to(device)
        class_sets = dict.fromkeys(member.classes for member in self.members)
        set_indices = {classes: index for index, classes in enumerate(class_sets)}
        outputs = np.full((len(class_sets), len(dataset.labels)), _IRRELEVANT, np.int32)
        for set_outputs, classes in zip(outputs, class_sets, strict=True):
            set_outputs[list(classes)] = range(len(classes))
        group_sets = [set_indices[member.classes] for member in self.members]
        class_sizes = np.bincount(dataset.y, minlength=len(dataset.labels))
        self.relevant_counts: list[int] = ((outputs >= 0) @ class_sizes)[group_sets].tolist()
        self._group_sets = torch.tensor(group_sets).to(device)
        self._set_outputs = outputs
        self._outputs = torch.from_numpy(outputs).to(device)[self._group_sets]
        self._host_y = dataset.y

    def get_rows(self, width: int) -> Tensor:
        rows = np.empty((len(self._set_outputs), width), np.int32)
        for set_rows, outputs in zip(rows, self._set_outputs, strict=True):
            set_rows[:] = np.argsort((outputs < 0)[self._host_y], kind="stable")[:width]
        return torch.from_numpy(rows).to(self.x.device)[self._group_sets]

    def create_table(self, samples: Tensor, sizes: list[int], size_column: Tensor) -> SampleTable:
        is_padding = torch.arange(samples.shape[1], device=samples.device) >= size_column
        # Padding repeats a row of the group's own, so that nothing in other classes' data can reach it.
        samples = torch.where(is_padding, samples[:, :1], samples)
        outputs = self._outputs.gather(1, self._y[samples]).masked_fill_(is_padding, PADDING)
        class_count = len(self.members[0].classes)
        return SampleTable(self.x, samples, samples, outputs, sizes, self.group_size, class_count)


def create_scoring_table(dataset: Dataset, members: Sequence[Member], device: torch.device) -> SampleTable:
    """Return the samples of each member's own classes, in the data set's order."""
    index = _GroupIndex(dataset, members, [member.classes for member in members], device)
    sizes = index.relevant_counts
    return index.create_table(index.get_rows(max(sizes)), sizes, _to_column(sizes, device))


class EpochSampler:
    """Draws each epoch's order on the device: it adds irrelevant samples, shuffles and warps."""

    def __init__(
        self, dataset: Dataset, members: Sequence[Member], device: torch.device, warp: Warp | None = None
    ) -> None:
        keys = [get_batch_sharing_key(member) for member in members]
        self._index = index = _GroupIndex(dataset, members, keys, device)
        class_sizes = np.bincount(dataset.y, minlength=len(dataset.labels))
        self._group_sizes = [get_epoch_size(member, class_sizes) for member in index.members]
        self._size_column = _to_column(self._group_sizes, device)
        self._relevant_column = _to_column(index.relevant_counts, device)
        self._row_count = _to_column([len(dataset)], device)
        self._adds_irrelevant = self._group_sizes != index.relevant_counts
        self._rows = index.get_rows(len(dataset) if self._adds_irrelevant else max(self._group_sizes))
        self._streams = RandomStreams((member.seed for member in index.members), device)
        self._warped = WarpedImages(dataset, index.members, warp, device) if warp else None
        # Each member's number of samples in an epoch.
        self.sizes = np.repeat(self._group_sizes, index.group_size)

    def draw_table(self, epoch: int) -> SampleTable:
        """Return the epoch's samples. Warped images are overwritten by the next call."""
        rows = self._rows
        if self._adds_irrelevant:
            rows = self._streams.shuffle_rows(
                rows, self._relevant_column, self._row_count, Purpose.IRRELEVANT_SAMPLES, epoch
            )[:, : max(self._group_sizes)]
        samples = self._streams.shuffle_rows(rows, 0, self._size_column, Purpose.ORDER, epoch)
        table = self._index.create_table(samples, self._group_sizes, self._size_column)
        if self._warped is None:
            return table
        return table._replace(x=self._warped.draw_images(epoch), rows=self._warped.find_rows(table.samples))


def _to_column(values: Sequence[int], device: torch.device) -> Tensor:
    return torch.tensor(values).to(device)[:, None]


def _split_runs(
    sizes: list[int], batch_size: int, max_groups: int, max_run_length: int
) -> Iterator[tuple[range, slice]]:
    """Yield step indices, and a range of groups whose last group has a batch in all of those steps."""
    for first_group in range(0, len(sizes), max_groups):
        step_index = 0
        for group_stop in range(min(first_group + max_groups, len(sizes)), first_group, -1):
            step_stop = -(-sizes[group_stop - 1] // batch_size)
            for start in range(step_index, step_stop, max_run_length):
                yield range(start, min(start + max_run_length, step_stop)), slice(first_group, group_stop)
            step_index = max(step_index, step_stop)
