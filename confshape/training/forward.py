"""The forward pass of a whole stack."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from confshape.training.architectures import Architecture
from confshape.training.dense import dense
from confshape.training.dropout import INPUT, Dropout
from confshape.training.families import Layer
from confshape.training.sizing import is_thin
from confshape.training.tensors import gather


def stacked_logits(
    architecture: Architecture,
    parameters: Mapping[str, Tensor],
    x: Tensor,
    rows: Tensor,
    dropouts: Mapping[str, Dropout],
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Logits [members, outputs, samples] for `x[rows]`.

    `rows` is [groups, samples]. A group is a run of members that read the same samples; all are equally long.
    PyTorch's convolutions compute in `dtype`.
    """
    convolutions = [layer for layer in architecture.layers if layer.convolves]
    if x.is_cpu and x.dtype == torch.uint8 and is_thin(architecture):
        # Loading Numba takes time that other networks and devices need not spend.
        from confshape.training.kernel.convolutions import thin_convolutions

        features = thin_convolutions(convolutions, parameters, x, rows, dropouts)
    elif convolutions:
        images = gather(x, rows).to(dtype)
        features = _grouped_convolutions(convolutions, parameters, images, dropouts).float()
    else:
        features = gather(x, rows).flatten(2).mT
    if INPUT in dropouts:
        features = dropouts[INPUT].on_features(features)
    for layer in architecture.layers[len(convolutions) :]:
        group_count = len(features)
        features = dense(features, parameters[f"{layer.name}.weight"], parameters[f"{layer.name}.bias"])
        if layer.relu:
            # In place on a view, autograd would copy the whole gradient.
            features = features.relu() if len(features) > group_count else features.relu_()
        if layer.name in dropouts:
            features = dropouts[layer.name].on_features(features)
    return features


def _grouped_convolutions(
    layers: Sequence[Layer], parameters: Mapping[str, Tensor], images: Tensor, dropouts: Mapping[str, Dropout]
) -> Tensor:
    """[groups, samples, channels, height, width] -> [members, features, samples]."""
    # Channels-last strides are spelled out: with one channel, `contiguous` cannot tell the orders apart.
    pixels = images.permute(1, 3, 4, 0, 2).clone(memory_format=torch.contiguous_format)
    x = pixels.flatten(3).permute(0, 3, 1, 2)
    for layer in layers:
        weight, bias = (parameters[f"{layer.name}.{part}"].to(x.dtype) for part in ("weight", "bias"))
        groups = x.shape[1] // layer.inputs[0]
        x = functional.conv2d(x, weight.flatten(0, 1), bias.flatten(), padding=layer.padding, groups=groups)
        # ReLU commutes with the pool, and after it has a quarter of the work.
        x = functional.max_pool2d(x, 2).relu() if layer.pool else x.relu_()
        if layer.name in dropouts:
            x = dropouts[layer.name].on_images(x)
    return x.reshape(len(x), len(bias), -1).permute(1, 2, 0)
