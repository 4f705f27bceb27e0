"""A model as plain JSON beside named arrays, and the checks that its parts fit together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from confshape.data.preprocessing import Preprocessing
from confshape.errors import InputError
from confshape.methods.combining import Combiner
from confshape.methods.decision import Rule
from confshape.model.parts import Network, Parts
from confshape.store.training_records import deserialize_architecture


def preprocessing_of(parts: Parts) -> Preprocessing:
    return Preprocessing.from_json(parts.preprocessing)


def describe(parts: Parts) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description, and the weights under names such as `0.conv1.weight`."""
    check(parts)
    kinds = {kind: n for n, kind in enumerate(dict.fromkeys(each.architecture for each in parts.networks))}
    description = {
        "labels": parts.labels,
        "preprocessing": parts.preprocessing,
        "architectures": [kind.to_json() for kind in kinds],
        "networks": [
            {
                "architecture": kinds[each.architecture],
                "reading": each.reading,
                "pairs": [*map(int, each.pairs)],
            }
            for each in parts.networks
        ],
        "coupling": None if parts.combiner is None else parts.combiner.to_json(),
        "rule": parts.rule.to_json(),
        "provenance": parts.provenance,
    }
    weights = {
        f"{number}.{name}": np.ascontiguousarray(array, np.float32)
        for number, network in enumerate(parts.networks)
        for name, array in network.weights.items()
    }
    return description, weights


def rebuild(description: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Parts:
    kinds = [deserialize_architecture(record) for record in description["architectures"]]
    owned: list[dict[str, np.ndarray]] = [{} for _ in description["networks"]]
    for key, array in weights.items():
        number, _, name = key.partition(".")
        owned[int(number)][name] = array
    coupling = description["coupling"]
    parts = Parts(
        labels=tuple(description["labels"]),
        preprocessing=description["preprocessing"],
        networks=tuple(
            Network(kinds[each["architecture"]], own, each["reading"], tuple(each["pairs"]))
            for each, own in zip(description["networks"], owned, strict=True)
        ),
        combiner=None if coupling is None else Combiner.from_json(coupling),
        rule=Rule.from_json(description["rule"]),
        provenance=description["provenance"],
    )
    check(parts)
    return parts


def check(parts: Parts) -> None:
    """Refuses parts that could not predict, or would do so wrongly."""
    classes, shape = len(parts.labels), preprocessing_of(parts).shape
    pairs = classes * (classes - 1) // 2
    _require(len(set(parts.labels)) == classes >= 2, "The labels must be two or more different names.")
    _require(len(parts.rule.calibration.bias) == classes, f"The decision rule is not for {classes} classes.")
    outputs = {"pair": 2, "classes": classes, "heads": pairs}
    for number, network in enumerate(parts.networks):
        kind, name = network.architecture, f"Network {number}"
        found = {key: array.shape for key, array in network.weights.items()}
        _require(
            found == kind.parameter_shapes, f"{name}'s weights do not have the shapes of {kind.network}."
        )
        _require(kind.shape == shape, f"{name} reads samples of shape {kind.shape}, not {shape}.")
        wanted = classes if parts.combiner is None else outputs[network.reading]
        _require(kind.outputs == wanted, f"{name} has {kind.outputs} outputs, not {wanted}.")
        _require(network.reading != "pair" or len(network.pairs) <= 1, f"{name} knows only one pair.")
        _require(len(set(network.pairs)) == len(network.pairs), f"{name} lists a pair twice.")
    if parts.combiner is None:
        _require(len(parts.networks) == 1, "A model without a coupling must be one network.")
    else:
        listed = {pair for network in parts.networks for pair in network.pairs}
        _require(listed == set(range(pairs)), f"The networks do not cover exactly the {pairs} pairs.")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise InputError(fault)
