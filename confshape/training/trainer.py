"""Training a stack: networks of one shape, each with its own data, seed and settings."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import comb
from typing import TYPE_CHECKING, NamedTuple
from weakref import proxy

import numpy as np
import torch
from torch import Tensor

from confshape.data.dataset import Dataset
from confshape.errors import InputError
from confshape.training.config import Member, Recipe
from confshape.training.custom.fused import update_adamw
from confshape.training.dropout import Dropout
from confshape.training.fusion import can_fuse, verify_fused_training
from confshape.training.graphs import Graphs, recorder_for
from confshape.training.host import at_full_speed
from confshape.training.inference import predict, predict_stacked
from confshape.training.loss import Loss
from confshape.training.networks import networks_for
from confshape.training.optimizers import OPTIMIZERS, Step
from confshape.training.parameters import create_slot
from confshape.training.samples import (
    Batch,
    EpochSampler,
    SampleTable,
    create_scoring_table,
    get_batch_sharing_key,
    get_epoch_size,
)
from confshape.training.schedules import SCHEDULES
from confshape.training.sizing import (
    batches_at_once,
    is_optimizer_worth_compiling,
    is_training_worth_fusing,
    samples_at_once,
)
from confshape.training.tensors import as_floats, resident

if TYPE_CHECKING:
    from confshape.training.gpu.epoch import FusedEpoch

State = Mapping[str, np.ndarray]


class _Views(NamedTuple):
    """Some members' rows of a stack's arrays."""

    weights: Tensor
    slots: dict[str, Tensor]
    losses: Tensor
    counts: Tensor


class Stack:
    """Networks that train together, and each end where it would have ended alone, up to rounding.

    Inside, members are sorted by falling data size. Those that still have samples in an epoch are then
    always the leading rows of every array, and a step neither reads nor writes the others.
    """

    def __init__(
        self,
        recipe: Recipe,
        members: Sequence[Member],
        train: Dataset,
        validation: Dataset | None,
        device: str = "cpu",
        states: Sequence[State] | None = None,
        teacher_logits: np.ndarray | None = None,
        fused: bool | None = None,
    ) -> None:
        """Initialise the members, or restore them.

        Args:
            recipe: What the members have in common.
            members: Each network's own classes, seed and settings.
            train: The training samples of all classes.
            validation: Samples on which each member is scored after every epoch.
            device: A PyTorch device.
            states: Checkpoints from `state`, one for each member.
            teacher_logits: A multiclass network's logits, [training samples, classes].
            fused: Whether to use the fused GPU kernels. By default they are used where they cover the
                network, repay their compilation and pass their self-check.

        Raises:
            InputError: A member or a data set does not fit the recipe.
        """
        for dataset in filter(None, (train, validation)):
            recipe.architecture.check_samples(dataset.x.shape)
        _check_members(recipe, members, train)
        self.recipe, self.members, self.device = recipe, tuple(members), torch.device(device)
        self.epoch = 0
        ranking = _ranking(members, train)
        self._row_of = np.argsort(ranking).tolist()
        self._ranked = ranked = [members[i] for i in ranking]

        self._train = EpochSampler(train, ranked, self.device, recipe.warp)
        self._validation = create_scoring_table(validation, ranked, self.device) if validation else None
        self._steps_per_epoch = (
            torch.from_numpy(-(-self._train.sizes // recipe.batch_size)).to(self.device).double()
        )
        self._learning_rates = torch.tensor(
            [member.learning_rate for member in ranked], dtype=torch.float64
        ).to(self.device)
        decays = [[member.weight_decay] for member in ranked]
        self._decays = as_floats(decays, self.device) if np.any(decays) else None
        optimizer = OPTIMIZERS[recipe.optimizer]
        fuses = recipe.architecture.code and recipe.optimizer == "adamw"
        self._update = update_adamw if fuses else optimizer.update
        self._networks = networks_for(recipe, ranked, self.device)
        self._weights = self._networks.weights
        self._slots = {name: create_slot(self._weights, value) for name, value in optimizer.slots.items()}
        self._loss = Loss(recipe, ranked, teacher_logits, self.device)
        # The epoch's summed losses, and what their mean divides them by.
        self._totals = self._weights.new_zeros(2, len(members))
        self._views: dict[tuple[int, int], _Views] = {}
        is_fused = self._should_fuse(train) if fused is None else fused
        self._fused = self._create_fused_epoch() if is_fused else None
        self._graphs = None if is_fused else self._make_graphs()

        names = ["train/objective", *(["validation/loss", "validation/error"] if validation else [])]
        self._curves = {name: np.full((len(members), recipe.epochs), np.nan) for name in names}
        # The epoch in which each member diverged, or 0.
        self._diverged = np.zeros(len(members), np.int64)
        if states is not None:
            self._restore(states)

    @property
    def done(self) -> bool:
        return self.epoch >= self.recipe.epochs or bool(self._diverged.all())

    @property
    def uses_graphs(self) -> bool:
        """Whether steps are replayed as CUDA graphs, and none has failed its trial."""
        return self.device.type == "cuda" if self._fused else bool(self._graphs and self._graphs.is_on)

    @property
    def is_fused(self) -> bool:
        """Whether the fused GPU kernels train and score the members."""
        return self._fused is not None

    def train_epoch(self) -> None:
        """Give every member one pass over its own samples, then score it on the validation data."""
        if self.epoch >= self.recipe.epochs:
            raise RuntimeError(f"The stack has already run all of its {self.recipe.epochs} epochs.")
        with at_full_speed():
            measures = self._measured_epoch()
        self._record(measures)

    def diverged(self, i: int) -> int | None:
        """The epoch, counted from 1, in which member i's loss or weights stopped being finite."""
        return int(self._diverged[self._row_of[i]]) or None

    def curves(self, i: int) -> dict[str, np.ndarray]:
        """Member i's measures after each epoch that it completed without diverging."""
        diverged = self.diverged(i)
        epochs = self.epoch if diverged is None else diverged - 1
        return {name: values[self._row_of[i], :epochs].copy() for name, values in self._curves.items()}

    def weights(self, i: int) -> dict[str, np.ndarray]:
        """Member i's weights, named and shaped as in the plain module's `state_dict`."""
        return self._networks.arrays(self._row_of[i])

    def score(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each member's cross-entropy and error on the samples of its own classes, without dropout."""
        with at_full_speed():
            loss, error = self._score(create_scoring_table(dataset, self._ranked, self.device)).cpu().numpy()
        return loss[self._row_of], error[self._row_of]

    def predict(self, dataset: Dataset) -> np.ndarray:
        """Every member's logits for every sample, without dropout: float32 [members, samples, outputs]."""
        architecture = self.recipe.architecture
        if architecture.code:
            weights = [self.weights(index) for index in range(len(self.members))]
            return predict(architecture, weights, dataset.x, str(self.device))
        architecture.check_samples(dataset.x.shape)
        weights_by_member = create_slot(self._weights, 0).copy_(self._weights[self._row_of])
        return predict_stacked(architecture, weights_by_member, resident(dataset, self.device), self.is_fused)

    def state(self, i: int) -> dict[str, np.ndarray]:
        """All that member i needs to go on exactly, in this or any other stack of the same recipe."""
        row = self._row_of[i]
        return {
            "epoch": np.array([self.epoch]),
            "diverged": self._diverged[[row]],
            **{name: tensor.cpu().numpy().copy() for name, tensor in self._trained(row).items()},
            **{f"curves/{name}": values for name, values in self.curves(i).items()},
        }

    def _should_fuse(self, train: Dataset) -> bool:
        recipe = self.recipe
        return (
            can_fuse(recipe.architecture, recipe.batch_size, train.x, self.device)
            and is_training_worth_fusing(recipe, int(self._train.sizes.sum()), int(self._train.sizes.max()))
            and verify_fused_training(Stack, recipe, self._ranked, train, self.device)
        )

    def _create_fused_epoch(self) -> "FusedEpoch":
        # Loading Triton takes time that other devices need not spend.
        from confshape.training.gpu.epoch import FusedEpoch

        arrays = self._weights, self._slots, (self._totals[0], self._totals[1])
        with self._networks.training(0, self._train.sizes.max()) as dropouts:
            return FusedEpoch(
                self.recipe,
                *arrays,
                self._loss,
                self._train.draw_table(0),
                dropouts,
                self._compute_schedule(),
            )

    def _make_graphs(self) -> Graphs | None:
        # A user's module may do anything in Python, which a graph would leave out.
        if self.recipe.architecture.code or not (record := recorder_for(self.device)):
            return None
        fuses = is_optimizer_worth_compiling(self.recipe, int(self._train.sizes.sum()))
        fused = torch.compile(self._update, dynamic=True) if fuses else self._update
        state = self._weights, *self._slots.values(), self._totals.T
        # Through a proxy, so that the stack's memory is freed as soon as nothing uses the stack.
        step = partial(Stack._step, proxy(self))
        return Graphs(partial(step, self._update), partial(step, fused), state, record)

    def _trained(self, row: int) -> dict[str, Tensor]:
        return {
            "weights": self._weights[row],
            **{f"optimizer/{name}": slot[row] for name, slot in self._slots.items()},
            **{f"buffers/{name}": buffer for name, buffer in self._networks.buffers(row).items()},
        }

    def _restore(self, states: Sequence[State]) -> None:
        if len(states) != len(self.members):
            raise ValueError(f"{len(self.members)} members need as many states, not {len(states)}.")
        epochs = {state["epoch"].item() for state in states if not state["diverged"].item()}
        if len(epochs) > 1:
            raise ValueError(f"A stack's members must resume from one epoch, not from {sorted(epochs)}.")
        self.epoch = max(epochs or {state["epoch"].item() for state in states})
        for row, state in zip(self._row_of, states, strict=True):
            self._diverged[row] = state["diverged"].item()
            for name, tensor in self._trained(row).items():
                tensor.copy_(torch.tensor(state[name]))
            for name, values in self._curves.items():
                values[row, : len(state[f"curves/{name}"])] = state[f"curves/{name}"]

    def _measured_epoch(self) -> dict[str, Tensor]:
        """Train and validate. Nothing in here waits for the device, but the trial of a new graph."""
        losses, counts = self._totals.zero_()
        table = self._train.draw_table(self.epoch)
        schedule = self._compute_schedule()
        with self._networks.training(self.epoch, self._train.sizes.max()) as dropouts:
            train_epoch = self._fused.train_epoch if self._fused else self._take_plain_steps
            train_epoch(table, dropouts, schedule)
        scores = {}
        if self._validation:
            scores["validation/loss"], scores["validation/error"] = self._score(self._validation)
        return {"train/objective": losses / counts.clamp(min=1), **scores}

    def _compute_schedule(self) -> Step:
        """Return the epoch's rates and step numbers, [steps, members, 1]. A member counts its own steps."""
        step_count = -(-int(self._train.sizes.max()) // self.recipe.batch_size)
        completed_steps = (
            self.epoch * self._steps_per_epoch + torch.arange(step_count, device=self.device)[:, None]
        )
        fractions = SCHEDULES[self.recipe.schedule](
            completed_steps, self._steps_per_epoch * self.recipe.epochs
        )
        rates = fractions * self._learning_rates
        return Step(rates.float().unsqueeze(2), (completed_steps + 1).float().unsqueeze(2), self._decays)

    def _take_plain_steps(self, table: SampleTable, dropouts: Mapping[str, Dropout], schedule: Step) -> None:
        batch_size = self.recipe.batch_size
        take_step = self._graphs or partial(self._step, self._update)
        rates = schedule.rate.unbind()
        numbers = schedule.number.unbind()
        max_groups = batches_at_once(self.recipe.architecture, batch_size, self.device.type, table.group_size)
        for batch in table.iterate_batches(batch_size, max_groups, dropouts):
            step = Step(rates[batch.step_index], numbers[batch.step_index], schedule.decay)
            if batch.members != slice(0, len(self._ranked)):
                decay = None if step.decay is None else step.decay[batch.members]
                step = Step(step.rate[batch.members], step.number[batch.members], decay)
            take_step(batch, step)

    @torch.enable_grad()
    def _step(self, update: Callable[..., None], batch: Batch, step: Step) -> None:
        own = self._views_of(batch.members)
        logits = self._networks.logits(batch)
        loss, count, logit_gradient = self._loss.differentiate(logits, batch)
        gradient = self._networks.gradient(batch, logits, logit_gradient)
        update(own.weights, gradient, step, own.slots)
        own.losses.add_(loss)
        own.counts.add_(count)

    def _views_of(self, members: slice) -> _Views:
        """Kept from step to step, since making views is a good part of what a small step costs."""
        if (key := (members.start, members.stop)) not in self._views:
            slots = {name: slot[members] for name, slot in self._slots.items()}
            self._views[key] = _Views(self._weights[members], slots, *self._totals[:, members])
        return self._views[key]

    @torch.no_grad()
    def _score(self, table: SampleTable) -> Tensor:
        architecture = self.recipe.architecture
        totals = self._totals.new_zeros(3, len(self._ranked))
        size = samples_at_once(architecture, len(self._ranked), self.device.type, self.is_fused)
        max_groups = (
            len(table.sizes)
            if self._fused
            else batches_at_once(architecture, size, self.device.type, table.group_size)
        )
        compute_logits = self._fused.compute_logits if self._fused else self._networks.logits
        with self._networks.scoring():
            for batch in table.iterate_batches(size, max_groups):
                totals[:, batch.members] += self._loss.measure(compute_logits(batch), batch)
        return totals[:2] / totals[2]

    def _record(self, measures: dict[str, Tensor]) -> None:
        is_finite = measures["train/objective"].isfinite() & self._weights.sum(1).isfinite()
        # One transfer, since each makes the host wait.
        *curves, finite_flags = torch.stack([*measures.values(), is_finite]).cpu().numpy()
        for name, values in zip(measures, curves, strict=True):
            self._curves[name][:, self.epoch] = values
        self.epoch += 1
        self._diverged[(self._diverged == 0) & (finite_flags == 0)] = self.epoch


def _ranking(members: Sequence[Member], train: Dataset) -> list[int]:
    """Members by falling data size, with those that read the same batches side by side."""
    counts = np.bincount(train.y, minlength=len(train.labels))
    keys = [(-get_epoch_size(member, counts), get_batch_sharing_key(member)) for member in members]
    return sorted(range(len(members)), key=keys.__getitem__)


def _check_members(recipe: Recipe, members: Sequence[Member], train: Dataset) -> None:
    architecture = recipe.architecture
    if not members:
        raise InputError("A stack needs at least one member.")
    if recipe.warp and (train.x.dtype != np.uint8 or train.x.ndim != 4):
        raise InputError("Only images can be warped.")
    for member in members:
        count = len(member.classes)
        outputs = comb(count, 2) if recipe.pair_heads else count
        if len(set(member.classes)) < count or outputs != architecture.outputs:
            need = "as many pairs of" if recipe.pair_heads else "as many"
            raise InputError(
                f"{architecture.outputs} outputs need {need} distinct classes, not {member.classes}."
            )
        if not (0 <= member.dropout_1 < 1 and 0 <= member.dropout_2 < 1):
            raise InputError("A dropout rate must be at least 0 and less than 1.")
    present = set(np.flatnonzero(np.bincount(train.y)).tolist())
    for classes in {member.classes for member in members}:
        if present.isdisjoint(classes):
            raise InputError(
                f"There are no training samples of the classes {[train.labels[c] for c in classes]}."
            )
