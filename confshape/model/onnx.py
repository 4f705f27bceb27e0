"""A whole model as one ONNX file: networks, averaging, calibration, coupling and the decision rule."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from confshape.errors import SweepError
from confshape.methods.coupling import pairs
from confshape.methods.probabilities import log_softmax
from confshape.methods.reading import pair_log_odds
from confshape.model.parts import Network, Parts
from confshape.model.tracing import Graph, Node, Traced
from confshape.training.architectures import Architecture, Layer

_OPSET, _FILE_VERSION = 18, 8
_OWN_DOMAIN = "confshape"
# Protocol Buffers stop at 2 GiB; the rest is room for the nodes.
_MOST_BYTES = 2_000_000_000


def write_onnx(parts: Parts, path: Path) -> None:
    """Writes a graph of standard operators, for any number of samples.

    The input `x` holds images as uint8 [samples, channels, height, width], already in the model's frame, or
    a table as float32 [samples, features]. The outputs are `probabilities`, float64 [samples, classes], and
    `class`, int64 [samples], which indexes the JSON list under `labels` in the metadata. Under a decision
    rule, `class` need not be the likeliest. The graph does not split its input, so feed it in batches: with
    100 classes a sample takes 80 kB in each array of the coupling, and over 10 MB with hastie-tibshirani.
    """
    try:
        import onnx
        import onnx.inliner
    except ImportError:
        raise SweepError("Writing ONNX needs the onnx package. Install it: pip install '.[onnx]'") from None

    graph, shape = Graph(), parts.networks[0].architecture.shape
    x = Traced(graph, "x", np.zeros((1, *shape), np.uint8 if len(shape) == 3 else np.float32))
    own = _own_graphs(parts)
    outputs = _outputs(parts, x, own)
    if (size := sum(each.nbytes for each in graph.constants.values())) > _MOST_BYTES:
        raise SweepError(f"This model takes {size / 1e9:.1f} GB, but an ONNX file holds at most 2 GB.")
    model = _as_model(x, outputs, [each.function for each in own.values()])
    model = onnx.inliner.inline_local_functions(model) if own else model
    onnx.helper.set_model_props(model, {"labels": json.dumps(parts.labels)})
    path.write_bytes(model.SerializeToString())


def _own_graphs(parts: Parts) -> dict[Architecture, Any]:
    if not (kinds := dict.fromkeys(each.architecture for each in parts.networks if each.architecture.code)):
        return {}
    # Built-in networks are written without PyTorch.
    from confshape.model.own_graph import OwnGraph

    return {kind: OwnGraph(kind, _OWN_DOMAIN, f"Network{n}", _OPSET) for n, kind in enumerate(kinds)}


def _outputs(parts: Parts, x: Traced, own: dict[Architecture, Any]) -> dict[str, Any]:
    floats = x.astype(np.float32) / 255 if x.example.dtype == np.uint8 else x
    logits = [_logits(network, floats, own.get(network.architecture)) for network in parts.networks]
    log_p: Any
    if parts.combiner is None:
        log_p = log_softmax(logits[0])
    else:
        log_p = parts.combiner.log_p_at_once(_mean_log_odds(parts.networks, logits, len(parts.labels)))
    return {"probabilities": parts.rule.probabilities(log_p), "class": parts.rule.decide(log_p)}


def _logits(network: Network, x: Traced, own: Any) -> Any:
    if own:
        example = np.zeros((1, network.architecture.outputs), np.float32)
        return x.graph.add(
            own.function.name, x, *own.inputs(network.weights), example=example, domain=_OWN_DOMAIN
        )
    for layer in network.architecture.layers:
        weight, bias = (np.float32(network.weights[f"{layer.name}.{part}"]) for part in ("weight", "bias"))
        x = _layer(layer, x, weight, bias)
    return x


def _layer(layer: Layer, x: Traced, *parameters: Any) -> Traced:
    add = x.graph.add
    unpooled, pooled = (np.zeros((1, *shape), np.float32) for shape in (layer.unpooled, layer.outputs))
    if layer.convolves:
        x = add("Conv", x, *parameters, example=unpooled, pads=[layer.padding] * 4)
    else:
        flat = add("Flatten", x, example=x.example.reshape(1, -1))
        x = add("Gemm", flat, *parameters, example=unpooled, transB=1)
    if layer.relu:
        x = add("Relu", x, example=unpooled)
    return add("MaxPool", x, example=pooled, kernel_shape=[2, 2], strides=[2, 2]) if layer.pool else x


def _mean_log_odds(networks: Sequence[Network], logits: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """[samples, pairs], as a lookup in all the networks' log-odds, side by side."""
    columns: list[list[int]] = [[] for _ in pairs(classes)]
    log_odds, start = [], 0
    for network, own in zip(networks, logits, strict=True):
        log_odds.append(pair_log_odds(own, network.reading))
        for pair in network.pairs:
            columns[pair].append(start + (0 if network.reading == "pair" else pair))
        start += log_odds[-1].shape[1]
    shares = np.array([len(own) for own in columns], np.float32)
    # Pairs with fewer networks than others repeat their first, which the mask then leaves out.
    lookup = np.array([own + own[:1] * int(shares.max() - len(own)) for own in columns])
    mask = np.arange(lookup.shape[1]) < shares[:, None]
    return (np.concatenate(log_odds, 1)[:, lookup] * mask).sum(2) / shares


def _as_model(x: Traced, outputs: dict[str, Traced], functions: list[Any]) -> Any:
    from onnx import helper, numpy_helper

    def declared(name: str, value: Traced) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(value.example.dtype)
        return helper.make_tensor_value_info(name, kind, ["samples", *value.shape[1:]])

    def converted(node: Node) -> Any:
        attributes: dict[str, Any] = {
            key: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
            for key, value in node.attributes.items()
        }
        return helper.make_node(node.operator, node.inputs, [node.output], **attributes)

    naming = [Node("Identity", [value.name], name, {}) for name, value in outputs.items()]
    graph = helper.make_graph(
        [converted(node) for node in x.graph.nodes + naming],
        "classifier",
        [declared(x.name, x)],
        [declared(name, value) for name, value in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in x.graph.constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    if functions:
        opsets.append(helper.make_opsetid(_OWN_DOMAIN, 1))
    return helper.make_model(
        graph, producer_name="confshape", opset_imports=opsets, ir_version=_FILE_VERSION, functions=functions
    )
