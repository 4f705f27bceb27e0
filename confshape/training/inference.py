"""Predictions of trained networks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from confshape.training.architectures import Architecture
from confshape.training.custom.inference import predict_into
from confshape.training.forward import stacked_logits
from confshape.training.fusion import can_fuse, check_logits, run_self_check
from confshape.training.host import at_full_speed
from confshape.training.parameters import copy_rows_to_device, named_views, to_row
from confshape.training.sizing import is_prediction_worth_fusing, members_at_once, samples_at_once
from confshape.training.tensors import as_tensor

_USUAL_BATCH = 128
_CHECK_SHAPE = 4, 16


def predict(
    architecture: Architecture,
    weights: Sequence[Mapping[str, np.ndarray]],
    x: np.ndarray,
    device: str = "cpu",
) -> np.ndarray:
    """Compute every network's logits for every sample, without dropout.

    Args:
        architecture: The shape that all networks have.
        weights: Each network's `state_dict`.
        x: Images as bytes, or a table as floats.
        device: A PyTorch device.

    Returns:
        A float32 array [networks, samples, outputs].

    Raises:
        InputError: `x` or `weights` does not fit `architecture`.
    """
    architecture.check_samples(x.shape)
    samples = as_tensor(x, torch.device(device))
    if not architecture.code and weights:
        rows = copy_rows_to_device(
            np.stack([to_row(architecture, arrays) for arrays in weights]), samples.device
        )
        return predict_stacked(architecture, rows, samples, _should_fuse(architecture, rows, samples))
    logits = torch.empty(len(weights), len(x), architecture.outputs, dtype=torch.float32)
    if weights:
        with _enter_prediction_mode(samples):
            predict_into(logits, architecture, weights, samples)
    return logits.numpy()


def predict_stacked(architecture: Architecture, weights: Tensor, x: Tensor, is_fused: bool) -> np.ndarray:
    """Return the logits [members, samples, outputs] of built-in networks' rows `weights`, on `x`'s device."""
    logits = torch.empty(len(weights), len(x), architecture.outputs, dtype=torch.float32)
    rows = torch.arange(len(x), device=x.device)[None]
    member_count = members_at_once(architecture, _USUAL_BATCH, x.device.type, is_fused=is_fused)
    with _enter_prediction_mode(x):
        for member_weights, member_logits in zip(
            weights.split(member_count), logits.split(member_count), strict=True
        ):
            parameters = named_views(architecture, member_weights)
            size = samples_at_once(architecture, len(member_weights), x.device.type, is_fused)
            for samples in (slice(start, start + size) for start in range(0, len(x), size)):
                if is_fused:
                    from confshape.training.gpu.forward import compute_fused_logits

                    part = compute_fused_logits(architecture, member_weights, x, rows[:, samples])
                else:
                    part = stacked_logits(architecture, parameters, x, rows[:, samples], {})
                member_logits[:, samples] = part.mT
    return logits.numpy()


@contextmanager
def _enter_prediction_mode(x: Tensor) -> Iterator[None]:
    # A GPU's convolutions round to TF32 by default, and an export on the CPU would then decide differently.
    without_tf32 = torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if x.is_cuda else nullcontext()
    with at_full_speed(), without_tf32:
        yield


def _should_fuse(architecture: Architecture, weights: Tensor, x: Tensor) -> bool:
    def check() -> None:
        member_count, sample_count = _CHECK_SHAPE
        check_logits(
            *(
                predict_stacked(architecture, weights[:member_count], x[:sample_count], is_fused)
                for is_fused in (True, False)
            )
        )

    return (
        can_fuse(architecture, _USUAL_BATCH, x, x.device)
        and is_prediction_worth_fusing(architecture, len(weights) * len(x))
        and run_self_check((x.device, architecture, x.dtype), architecture, check)
    )
