"""Runs ordinary NumPy code on stand-in arrays, and records what it does as ONNX nodes.

So couplings and decision rules are written once. Code that is traced must not branch on values or use the
number of samples, and may use only the operations below: anything else raises TypeError.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.maximum: "Max",
    np.minimum: "Min",
    np.exp: "Exp",
    np.log: "Log",
    np.tanh: "Tanh",
    np.sign: "Sign",
    np.matmul: "MatMul",
}
_END = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, operator: str, *inputs: Any, example: np.ndarray, **attributes: Any) -> "Traced":
        """Appends a node. An input that is not traced becomes a constant."""
        names = [each.name if isinstance(each, Traced) else self._constant(each) for each in inputs]
        self.nodes.append(Node(operator, names, f"{operator}_{len(self.nodes)}", attributes))
        return Traced(self, self.nodes[-1].output, example)

    def _constant(self, value: Any) -> str:
        """A name made from the content, so that equal constants are stored once."""
        value = np.asarray(value)
        digest = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        self.constants[name := f"constant_{digest.hexdigest()[:24]}"] = value
        return name


class Traced(NDArrayOperatorsMixin):
    """A value in a graph. `example` has the shape and type that it takes for one sample."""

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, example

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def T(self) -> "Traced":
        return self.transpose(*reversed(range(len(self.shape))))

    def transpose(self, *axes: int) -> "Traced":
        return self.graph.add("Transpose", self, example=self.example.transpose(axes), perm=axes)

    def copy(self) -> "Traced":
        return Traced(self.graph, self.name, self.example)

    def astype(self, dtype: Any) -> "Traced":
        if self.example.dtype == dtype:
            return self.copy()
        return self.graph.add("Cast", self, example=self.example.astype(dtype), to=np.dtype(dtype))

    def clip(self, low: float, high: float) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduce("ReduceSum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduce("ReduceMax", axis, keepdims)

    def argmax(self, axis: int) -> "Traced":
        example = self.example.argmax(axis).astype(np.int64)
        return self.graph.add("ArgMax", self, example=example, axis=axis % len(self.shape), keepdims=0)

    def argmin(self, axis: int) -> "Traced":
        return (-self).argmax(axis)

    def _reduce(self, operator: str, axis: int, keepdims: bool) -> "Traced":
        # ONNX Runtime ignores a negative axis when there are no samples.
        axes = np.array([axis % len(self.shape)], np.int64)
        example = self.example.max(axis, keepdims=True) if keepdims else self.example.max(axis)
        return self.graph.add(operator, self, axes, example=example, keepdims=int(keepdims))

    def __getitem__(self, index: Any) -> "Traced":
        """Takes slices, integers, None and at most one array of integers."""
        result, axis = self.copy(), 0
        for part in index if isinstance(index, tuple) else (index,):
            result = result._along(axis, part)
            axis += 1 if part is None or isinstance(part, slice) else np.ndim(part)
        if result.shape != self.example[index].shape:
            raise TypeError(f"The index {index} cannot be traced.")
        return result

    def _along(self, axis: int, part: Any) -> "Traced":
        example = self.example[(*[slice(None)] * axis, part)]
        if part is None:
            return self.graph.add("Unsqueeze", self, np.array([axis], np.int64), example=example)
        if not isinstance(part, slice):
            return self.graph.add("Gather", self, np.array(part, np.int64), example=example, axis=axis)
        if part == slice(None):
            return self
        bounds = part.start or 0, _END if part.stop is None else part.stop, axis, part.step or 1
        return self.graph.add("Slice", self, *np.array(bounds, np.int64)[:, None], example=example)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, dtype: Any = None
    ) -> "Traced":
        if ufunc is np.square:
            ufunc, inputs = np.multiply, inputs * 2
        if method != "__call__" or ufunc not in _OPERATORS:
            return NotImplemented
        with np.errstate(all="ignore"):
            example = ufunc(*map(_example, inputs), dtype=dtype)
        result = self.graph.add(_OPERATORS[ufunc], *_cast(inputs, example.dtype), example=example)
        if out is None:
            return result
        out[0].name = result.astype(out[0].example.dtype).name
        return out[0]

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return _FUNCTIONS[function](*args, **kwargs) if function in _FUNCTIONS else NotImplemented

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("A traced array has no values.")

    def __iter__(self) -> Any:
        raise TypeError("Traced code cannot loop over an array.")

    def __bool__(self) -> bool:
        raise TypeError("Traced code cannot branch on values.")


def _example(value: Any) -> Any:
    return value.example if isinstance(value, Traced) else value


def _cast(values: Sequence[Any], dtype: np.dtype) -> list[Any]:
    return [each.astype(dtype) if isinstance(each, Traced) else np.asarray(each, dtype) for each in values]


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    example = np.concatenate([_example(each) for each in arrays], axis)
    graph = next(each.graph for each in arrays if isinstance(each, Traced))
    return graph.add("Concat", *_cast(arrays, example.dtype), example=example, axis=axis)


def _solve(a: Any, b: np.ndarray) -> Any:
    """Solves `a` [samples, n, n] against `b` [n, 1]. ONNX has no solver, so this is Gaussian elimination.

    It does not pivot, which is stable when `a` is positive definite.
    """
    system = np.concatenate([a, 0 * a[:, :, :1] + b], 2).transpose(1, 2, 0)
    rows = []
    for _ in range(a.shape[1] - 1):
        rows.append(system[0, 1:] / system[0, :1])
        system = system[1:, 1:] - system[1:, :1] * rows[-1]
    x = system[0, 1:] / system[0, :1]
    for row in reversed(rows):
        x = np.concatenate([row[-1:] - (row[:-1] * x).sum(0, keepdims=True), x])
    return x.T[:, :, None]


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.linalg.solve: _solve,
}
