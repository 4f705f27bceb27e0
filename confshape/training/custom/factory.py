"""Calling a user's factory."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from confshape.errors import InputError, suggest
from confshape.training.custom.randomness import borrowed, reseed
from confshape.training.streams import Purpose, create_generator
from confshape.usercode import Code, signature_of

CPU = torch.device("cpu")
# The names under which a factory may ask for a sample's shape, and for the number of outputs.
_NAMES = ("shape", "input_shape"), ("outputs", "num_classes", "n_classes")


@dataclass(frozen=True)
class Factory:
    """A user's function or class, with all that it is called with."""

    code: Code
    arguments: str
    shape: tuple[int, ...]
    outputs: int

    def build(self, seed: int) -> nn.Module:
        """A module on the CPU, in training mode, whose initial weights depend on the seed alone."""
        make = self.code.load()
        if isinstance(make, nn.Module) or not callable(make):
            raise self.refusal(f"is a {type(make).__name__}, not a function or class that makes a module.")
        given = json.loads(self.arguments or "{}")
        bound = self._bind(make, given)
        call = ", ".join(f"{name}={value!r}" for name, value in (bound.arguments | given).items())
        with borrowed(CPU):
            reseed(int(create_generator(seed, Purpose.WEIGHTS).integers(2**32)), CPU)
            with self.blamed(f"when called with {call or 'no arguments'}"):
                module = make(*bound.args, **bound.kwargs, **given)
            if not isinstance(module, nn.Module):
                raise self.refusal(f"must return a torch.nn.Module, not {type(module).__name__}.")
            module.cpu()
            if any(map(nn.parameter.is_lazy, chain(module.parameters(), module.buffers()))):
                with torch.no_grad():
                    self.attempt(module.eval(), 2)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise self.refusal("has a lazy layer that its forward pass does not reach. Give it its sizes.")
        return module.train()

    def examples(self, count: int) -> Tensor:
        return torch.rand(count, *self.shape, generator=torch.Generator().manual_seed(0))

    def attempt(self, module: nn.Module, count: int) -> Tensor:
        """The module's logits for some made-up samples, or a refusal that says what went wrong."""
        batch = f"a batch of shape {[count, *self.shape]}"
        with self.blamed(f"on {batch}"):
            logits = module(self.examples(count))
        if not isinstance(logits, Tensor) or not logits.is_floating_point():
            kind = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
            raise self.refusal(f"must give one tensor of floating-point logits, not {kind}.")
        # A `squeeze` leaves a lone sample without its axis, which does no harm.
        if logits.shape != (count, self.outputs) and (count, *logits.shape) != (1, self.outputs):
            raise self.refusal(
                f"gives {list(logits.shape)} for {batch}, but {[count, self.outputs]} is needed. "
                "Size its last layer by the factory's `outputs`."
            )
        return logits

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.code.name} {cause}")

    @contextmanager
    def blamed(self, when: str) -> Iterator[None]:
        """Turns the user's exceptions into refusals. Running out of memory is not their code's fault."""
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise self.refusal(f"failed {when}. {self.code.explain(error)}") from error

    def _bind(self, make: Callable[..., Any], given: Mapping[str, Any]) -> inspect.BoundArguments:
        """Shape and outputs go to parameters of their names, or else to the first two that need a value."""
        signature = signature_of(make)
        parameters = list(signature.parameters.values())
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        unset = [each.name for each in named if each.default is each.empty and each.name not in given]
        bound = signature.bind_partial()
        if parameters and parameters[0].kind == parameters[0].VAR_POSITIONAL:
            bound = signature.bind_partial(self.shape, self.outputs)
        for place, (names, value) in enumerate(zip(_NAMES, (self.shape, self.outputs), strict=True)):
            if names[0] in given:
                raise self.refusal(f"gets `{names[0]}` from the data, so it cannot be one of its arguments.")
            takers = [name for name in names if name in signature.parameters and name not in given]
            is_open = len(named) > 1 and named[place].name in unset and named[1 - place].name not in given
            if is_open and named[place].name not in chain(*_NAMES):
                takers.append(named[place].name)
            if takers:
                bound.arguments[takers[0]] = value
        free = [each.name for each in named if each.name not in bound.arguments]
        self._check_names(given, free, any(each.kind == each.VAR_KEYWORD for each in parameters))
        if missing := [name for name in unset if name in free]:
            raise self.refusal(f"needs the argument {missing[0]!r}. Give it under `network_args`.")
        return bound

    def _check_names(self, given: Mapping[str, Any], free: list[str], takes_any: bool) -> None:
        for name in given:
            if name not in free and not takes_any:
                hint = suggest(name, free) if free else "It takes none but the shape and the outputs."
                raise self.refusal(f"has no argument {name!r}. {hint}")


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """The `state_dict`, sharing its memory. A scalar gets one axis, which is how files would give it back."""
    return {name: torch.atleast_1d(tensor) for name, tensor in module.state_dict().items()}


def load_state(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    for name, tensor in state_of(module).items():
        tensor.copy_(torch.tensor(arrays[name]))


def trained_of(module: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that are not frozen. One that is tied to several names comes once."""
    return {name: each for name, each in module.named_parameters() if each.requires_grad}


def untrained_of(module: nn.Module) -> dict[str, Tensor]:
    frozen = {name: each for name, each in module.named_parameters() if not each.requires_grad}
    return frozen | dict(module.named_buffers())


@contextmanager
def running_statistics(module: nn.Module) -> Iterator[None]:
    """Batch norm reads its running statistics and leaves them alone. One sample has none of its own."""
    # Scripted and home-made ones are of no known class.
    norms = [each for each in module.modules() if hasattr(each, "running_mean")]
    active = [norm.eval() for norm in norms if norm.training]
    try:
        yield
    finally:
        for norm in active:
            norm.train()
