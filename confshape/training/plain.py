"""One network as an ordinary `torch.nn` module."""

from collections import OrderedDict
from collections.abc import Iterator

from torch import nn

from confshape.training.architectures import Architecture
from confshape.training.families import Layer


def plain_module(architecture: Architecture, dropout_1: float = 0.0, dropout_2: float = 0.0) -> nn.Module:
    """A module whose `state_dict` takes a member's weights. It reads floats: images as `x / 255`."""
    if architecture.code:
        return architecture.factory.build(0)
    rates = {"dropout_1": dropout_1, "dropout_2": dropout_2}
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    if (name := architecture.family.input_dropout) and rates[name]:
        modules["input_dropout"] = nn.Dropout(rates[name])
    for layer in architecture.layers:
        if not layer.convolves:
            modules.setdefault("flatten", nn.Flatten())
        modules.update((layer.name + suffix, module) for suffix, module in _modules(layer, rates))
    return nn.Sequential(modules)


def _modules(layer: Layer, rates: dict[str, float]) -> Iterator[tuple[str, nn.Module]]:
    if layer.convolves:
        yield "", nn.Conv2d(layer.inputs[0], layer.width, 3, padding=layer.padding)
    else:
        yield "", nn.Linear(layer.inputs[0], layer.width)
    if layer.relu:
        yield "_relu", nn.ReLU()
    if layer.pool:
        yield "_pool", nn.MaxPool2d(2)
    if layer.dropout and rates[layer.dropout]:
        yield "_dropout", nn.Dropout(rates[layer.dropout])
