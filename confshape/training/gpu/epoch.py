"""An epoch of fused steps. The host only copies slices of the epoch's tables and replays a CUDA graph."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from confshape.training.config import Recipe
from confshape.training.dropout import Dropout
from confshape.training.gpu import tiles
from confshape.training.gpu.backward import BackwardPass, OptimizerState
from confshape.training.gpu.forward import ForwardPass, compute_fused_logits, plan_scoring
from confshape.training.gpu.geometry import round_up_to_multiple, round_up_to_power_of_two
from confshape.training.gpu.kernels.loss import cross_entropy_kernel, scale_gradient_kernel
from confshape.training.gpu.launch import Launch, compile_launches
from confshape.training.graphs import recorder_for
from confshape.training.loss import Loss
from confshape.training.optimizers import Step
from confshape.training.samples import PADDING, Batch, SampleTable

_MAX_STEPS_PER_GRAPH = 32
_MAX_FUSED_LOSS_OUTPUTS = 128
_LOSS_CELL_BLOCK = 512


class _StepBuffer:
    """A slice [steps, rows, width] of an epoch's table, at the fixed address that the graph reads."""

    def __init__(self, example: Tensor, step_count: int, width: int, padded_width: int, fill: int) -> None:
        self._width = width
        self._fill = fill
        self.values = example.new_full((step_count, len(example), padded_width), fill)

    def split_table(self, table: Tensor, replay_count: int) -> Tensor:
        """Arrange `table` [rows, steps * width] as [replays, steps, rows, width]."""
        step_count = len(self.values)
        padding = replay_count * step_count * self._width - table.shape[1]
        padded = functional.pad(table, (0, padding), value=self._fill)
        return padded.unflatten(1, (replay_count, step_count, self._width)).permute(1, 2, 0, 3)

    def load(self, values: Tensor) -> None:
        self.values[..., : self._width].copy_(values)


class FusedEpoch:
    """Trains a stack's arrays in place. Its members must be sorted by descending data size.

    Args:
        recipe: Its network and optimiser must have fused kernels.
        weights: The stack's rows, [members, parameters].
        slots: The optimiser's arrays, with the strides of `weights`.
        totals: Each step adds its summed losses and their counts to these two vectors [members].
        loss: The stack's loss. All but plain cross-entropy run in PyTorch, inside the graph.
        table, dropouts, schedule: Any epoch's, for their shapes and for what all epochs share.
    """

    def __init__(
        self,
        recipe: Recipe,
        weights: Tensor,
        slots: Mapping[str, Tensor],
        totals: tuple[Tensor, Tensor],
        loss: Loss,
        table: SampleTable,
        dropouts: Mapping[str, Dropout],
        schedule: Step,
    ) -> None:
        self._recipe = recipe
        self._totals = totals
        self._loss = loss
        self._table = table
        member_count = len(weights)
        batch_size = min(recipe.batch_size, max(table.sizes))
        sample_count = tiles.pad_sample_count(recipe.batch_size)
        self._forward = ForwardPass(
            recipe.architecture, weights, len(table.sizes), sample_count, is_training=True
        )
        self._backward = BackwardPass(self._forward, recipe.optimizer)
        # The loss reads the logits of inactive members too, which no kernel may have written.
        self._forward.activations[-1].zero_()
        self._logit_gradient = torch.zeros_like(self._forward.activations[-1])
        self._losses = weights.new_zeros(member_count)
        self._counts = weights.new_zeros(member_count)

        epoch_step_count = cdiv(max(table.sizes), batch_size)
        self._replay_count = cdiv(epoch_step_count, _MAX_STEPS_PER_GRAPH)
        step_count = cdiv(epoch_step_count, self._replay_count)
        group_sizes = torch.tensor(table.sizes)[:, None]
        active_groups = (torch.arange(epoch_step_count) * batch_size < group_sizes).sum(0, dtype=torch.int32)
        self._active_counts = (active_groups * table.group_size)[None].to(weights.device)
        self._dropouts = {
            name: Dropout(*(part.clone() for part in dropout)) for name, dropout in dropouts.items()
        }
        # Rows are padded to 16 bytes, since Triton compiles a kernel again for another alignment.
        widths = {
            "active_counts": (1, 4, 0),
            "outputs": (batch_size, sample_count, PADDING),
            "rows": (batch_size, sample_count, -1),
        }
        widths |= dict.fromkeys(
            ("rates", "step_numbers"), (member_count, round_up_to_multiple(member_count, 4), 1)
        )
        self._buffers = {
            name: _StepBuffer(values, step_count, *widths.get(name, (batch_size, sample_count, 0)))
            for name, values in self._collect_tables(table, dropouts, schedule).items()
        }
        slot_arrays = list(slots.values())
        decays = weights.new_zeros(member_count) if schedule.decay is None else schedule.decay
        state = partial(
            OptimizerState,
            weights,
            slot_arrays[0],
            slot_arrays[-1],
            decays=decays,
            gradient_factors=weights.new_zeros(member_count),
        )
        self._steps = [self._plan_step(index, state) for index in range(step_count)]
        self._replay = self._compile_steps()

    @property
    def launches(self) -> list[Launch]:
        """The kernel launches of one step, and those that score a batch."""
        forward = self._forward
        scoring = plan_scoring(
            forward.architecture, forward.weights[:1], self._table.x, self._table.rows[:1, :1]
        )[0]
        return [operation for operation in self._steps[0] if isinstance(operation, Launch)] + scoring

    def train_epoch(self, table: SampleTable, dropouts: Mapping[str, Dropout], schedule: Step) -> None:
        """Enqueue all steps of an epoch. `table.x` must lie where it did at construction."""
        for name, dropout in dropouts.items():
            self._dropouts[name].unit_keys.copy_(dropout.unit_keys)
        slices = [
            (self._buffers[name], self._buffers[name].split_table(values, self._replay_count))
            for name, values in self._collect_tables(table, dropouts, schedule).items()
        ]
        for index in range(self._replay_count):
            for buffer, values in slices:
                buffer.load(values[index])
            self._replay()

    def compute_logits(self, batch: Batch) -> Tensor:
        """Return the logits [members, outputs, samples] with which the batch is scored."""
        return compute_fused_logits(
            self._recipe.architecture, self._forward.weights[batch.members], batch.x, batch.rows
        )

    def _collect_tables(
        self, table: SampleTable, dropouts: Mapping[str, Dropout], schedule: Step
    ) -> dict[str, Tensor]:
        """Return all that differs from step to step, each as [rows, steps * width]."""
        tables = {
            "active_counts": self._active_counts,
            "rows": table.rows,
            "outputs": table.outputs,
            "rates": schedule.rate.view(1, -1),
            "step_numbers": schedule.number.view(1, -1),
        }
        if not self._has_fused_loss:
            tables["samples"] = table.samples
        return tables | {f"dropout/{name}": dropout.sample_keys for name, dropout in dropouts.items()}

    @property
    def _has_fused_loss(self) -> bool:
        return (
            self._loss.is_plain_cross_entropy and self._recipe.architecture.outputs <= _MAX_FUSED_LOSS_OUTPUTS
        )

    def _plan_step(self, index: int, create_state: Callable[..., OptimizerState]) -> list[Callable[[], None]]:
        values = {name: buffer.values[index] for name, buffer in self._buffers.items()}
        dropouts = {
            name: dropout._replace(sample_keys=values[f"dropout/{name}"])
            for name, dropout in self._dropouts.items()
        }
        state = create_state(rates=values["rates"], step_numbers=values["step_numbers"])
        active_count = values["active_counts"]
        logits = self._forward.activations[-1]
        grid = 1, 1, len(logits)
        loss_arguments = {
            "gradient": self._logit_gradient,
            "losses": self._losses,
            "counts": self._counts,
            "active_count": active_count,
        }
        compute_loss: Callable[[], None]
        if self._has_fused_loss:
            output_block = round_up_to_power_of_two(logits.shape[1])
            arguments = loss_arguments | {
                "logits": logits,
                "output_indices": values["outputs"],
                "sample_count": logits.shape[2],
                "group_size": self._table.group_size,
                "OUTPUT_COUNT": logits.shape[1],
                "OUTPUT_BLOCK": output_block,
                "SAMPLE_BLOCK": min(logits.shape[2], tiles.MAX_SAMPLE_BLOCK, 2048 // output_block),
            }
            compute_loss = Launch(cross_entropy_kernel, grid, arguments)
        else:
            buffers = logits, self._logit_gradient, self._losses, self._counts
            compute_loss = partial(_differentiate_loss, self._loss, self._table, values, *buffers)
        scaling_arguments = loss_arguments | {
            "scaled_gradient": self._backward.gradients[-1],
            "loss_totals": self._totals[0],
            "count_totals": self._totals[1],
            "gradient_factors": state.gradient_factors,
            "cell_count": logits[0].numel(),
            "DIVIDES_BY_COUNT": self._has_fused_loss and self._recipe.loss_scale == "mean",
            "CELL_BLOCK": _LOSS_CELL_BLOCK,
        }
        return [
            *self._forward.plan_launches(self._table.x, values["rows"], dropouts, active_count),
            compute_loss,
            Launch(scale_gradient_kernel, grid, scaling_arguments),
            *self._backward.plan_launches(state, dropouts, active_count),
        ]

    def _compile_steps(self) -> Callable[[], None]:
        """No member is active yet, so the run that precedes the recording changes nothing."""
        device = self._forward.weights.device
        compile_launches(self.launches, device)
        operations = [operation for step in self._steps for operation in step]

        def run_steps() -> None:
            for operation in operations:
                operation()

        record = recorder_for(device)
        return record(run_steps) if record else run_steps


def _differentiate_loss(
    loss: Loss,
    table: SampleTable,
    values: Mapping[str, Tensor],
    logits: Tensor,
    gradient: Tensor,
    losses: Tensor,
    counts: Tensor,
) -> None:
    """Stand in for `cross_entropy_kernel`, for any loss. The gradient of a mean is already divided."""
    targets = table.repeat_for_members(table.encode_targets(values["outputs"]))
    samples = values["rows"], values["samples"], values["outputs"]
    batch = Batch(0, slice(0, len(logits)), slice(None), table.x, *samples, targets, table.sizes, {})
    results = loss.differentiate_with_autograd(logits, batch)
    for buffer, result in zip((losses, counts, gradient), results, strict=True):
        buffer.copy_(result)
