"""A stack's dense layers."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

# In multiply-adds. Below this, oneDNN's cost for each call outweighs its speed.
_LARGE_PRODUCT = 4_000_000


def dense(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[groups, inputs, samples] -> [members, outputs, samples]. A group's members make one tall matrix."""
    (groups, inputs, samples), (members, outputs) = x.shape, bias.shape
    if groups < members:
        weight, bias = weight.reshape(groups, -1, inputs), bias.reshape(groups, -1)
    if x.is_cpu and bias.shape[1] * inputs * samples >= _LARGE_PRODUCT and _has_onednn_product():
        y = _Products.apply(weight, x) + bias.unsqueeze(2)
    else:
        y = torch.baddbmm(bias.unsqueeze(2), weight, x)
    return y.view(members, outputs, samples) if groups < members else y


@cache
def _has_onednn_product() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _products(left: Tensor, right: Tensor) -> Tensor:
    products = []
    for rows, columns in zip(left, right.mT, strict=True):
        # oneDNN falls back on a slow reference loop unless this matrix is dense in one order or the other.
        packed = columns if columns.T.is_contiguous() else columns.contiguous()
        products.append(torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], ""))
    return products[0][None] if len(products) == 1 else torch.stack(products)


class _Products(torch.autograd.Function):
    """`torch.bmm` by oneDNN. PyTorch's own goes to MKL, which leaves AVX-512 unused on AMD's processors."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _products(left, right)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor, Tensor | None]:
        left, right = ctx.saved_tensors
        if not ctx.needs_input_grad[1]:
            return _products(errors, right.mT), None
        # Each gradient takes its operand's memory order, which spares the layer below a transposition.
        below = _products(errors.mT, left).mT if right.stride(1) == 1 else _products(left.mT, errors)
        return _products(errors, right.mT), below
