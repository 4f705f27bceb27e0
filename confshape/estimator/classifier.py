"""The classifier: its parameters, and the stacks that they lead to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import ceil
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from confshape.data.dataset import Dataset
from confshape.data.names import name_of
from confshape.errors import InputError, check_choice
from confshape.estimator.matrices import matrix_from
from confshape.estimator.scaling import PixelScale, TableScale
from confshape.methods.coupling import COUPLINGS, couple_log_odds, pairs
from confshape.methods.objectives import OBJECTIVES, USES_MATRIX
from confshape.methods.probabilities import log_softmax
from confshape.methods.reading import pair_log_odds
from confshape.training.architectures import Architecture, canonical_arguments
from confshape.training.config import LOSS_SCALES, STANDARD_WARP, Member, Recipe
from confshape.training.families import family_of
from confshape.training.inference import predict
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.schedules import SCHEDULES
from confshape.training.sizing import stack_size
from confshape.training.trainer import Stack
from confshape.usercode import Code

_CHOICES: dict[str, Collection[str]] = {
    "model": ("multiclass", "pairwise"),
    "optimizer": OPTIMIZERS,
    "schedule": SCHEDULES,
    "loss_scale": LOSS_SCALES,
    "objective": OBJECTIVES,
    "coupling": COUPLINGS,
}
# Each number's type, its bounds, and which of those it may equal.
_RANGES = {
    "learning_rate": (Real, 0, np.inf, "neither"),
    "weight_decay": (Real, 0, np.inf, "left"),
    "dropout_1": (Real, 0, 1, "left"),
    "dropout_2": (Real, 0, 1, "left"),
    "augment": (Real, 0, 5, "both"),
    "batch_size": (Integral, 1, np.inf, "left"),
    "epochs": (Integral, 1, np.inf, "left"),
}
# The optimisers' own batch sizes would leave a small table with a step or two in each epoch.
_FEWEST_STEPS_PER_EPOCH = 8
_SMALLEST_BATCH = 8


class ConfshapeClassifier(ClassifierMixin, BaseEstimator):
    """One network, or one for each pair of classes. Parameters mean what they do in a sweep file.

    `X` is a table, or images as [n, height, width], [n, channels, height, width] or [n, height, width,
    channels]. `network` is a built-in name, "package.module:factory", or the factory itself. A parameter left
    as None takes a default that depends on the data and the others.

    After `fit`, `recipe_` holds the settings that were used; `weights_` and `curves_` hold each network's
    `state_dict` and its objective after each epoch, with pairs in the order (0, 1), (0, 2), ... (1, 2), ...
    """

    def __init__(
        self,
        *,
        model: str = "multiclass",
        network: str | Callable[..., Any] | None = None,
        network_args: Mapping[str, Any] | None = None,
        widths: Sequence[int] | None = None,
        dropout_1: float = 0.0,
        dropout_2: float = 0.0,
        optimizer: str = "adamw",
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        schedule: str | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        loss_scale: str | None = None,
        objective: str | None = None,
        user_matrix: Any = None,
        augment: float = 0.0,
        coupling: str = "wu-lin-weng",
        random_state: int | np.random.RandomState | None = None,
        device: str = "cpu",
    ) -> None:
        self.model = model
        self.network = network
        self.network_args = network_args
        self.widths = widths
        self.dropout_1 = dropout_1
        self.dropout_2 = dropout_2
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.schedule = schedule
        self.batch_size = batch_size
        self.epochs = epochs
        self.loss_scale = loss_scale
        self.objective = objective
        self.user_matrix = user_matrix
        self.augment = augment
        self.coupling = coupling
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        classes, y = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("A classifier needs at least 2 classes, but y holds only one class.")
        groups = pairs(len(classes)) if self.model == "pairwise" else [tuple(range(len(classes)))]
        settings = self._settings(samples=len(y) * len(groups[0]) // len(classes))
        scale = TableScale(X) if X.ndim == 2 else PixelScale(X)
        train = Dataset(scale(X), y, tuple(map(name_of, classes)))
        recipe = self._recipe(settings, train.x.shape[1:], len(groups[0]))
        members = self._members(settings, groups, train.labels)
        self.weights_, self.curves_ = _trained(recipe, members, train, self.device)
        self.classes_, self.recipe_, self._scale, self._shape = classes, recipe, scale, X.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_log_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[samples, classes], in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        X = validate_data(self, X, reset=False, allow_nd=True)
        if X.shape[1:] != self._shape:
            raise InputError(
                f"The classifier was fitted on samples of shape {self._shape}, not {X.shape[1:]}."
            )
        logits = predict(self.recipe_.architecture, self.weights_, self._scale(X), self.device)
        if len(logits) == 1:
            return log_softmax(logits[0])
        log_odds = np.concatenate([pair_log_odds(each, "pair") for each in logits], 1)
        return couple_log_odds(log_odds, len(self.classes_), self.coupling)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _settings(self, samples: int) -> dict[str, Any]:
        """The parameters with their defaults filled in, for networks that have about this many samples."""
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        for name, value in given.items():
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name])
            if name in _RANGES:
                kind, low, high, closed = _RANGES[name]
                check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=closed)
        defaults = OPTIMIZERS[self.optimizer].defaults
        share = ceil(samples / _FEWEST_STEPS_PER_EPOCH)
        batch_size = min(defaults["batch_size"], max(_SMALLEST_BATCH, share))
        objective = "cross-entropy" if self.user_matrix is None else "confusion"
        return defaults | {"batch_size": batch_size, "objective": objective} | given

    def _recipe(self, settings: Mapping[str, Any], shape: tuple[int, ...], outputs: int) -> Recipe:
        shared = ("optimizer", "schedule", "batch_size", "epochs", "objective", "loss_scale")
        warp = STANDARD_WARP.times(self.augment) if self.augment else None
        return Recipe(self._architecture(shape, outputs), **{key: settings[key] for key in shared}, warp=warp)

    def _architecture(self, shape: tuple[int, ...], outputs: int) -> Architecture:
        network = self.network
        if network is None:
            network = "small-cnn" if len(shape) == 3 else "mlp"
        if isinstance(network, str) and ":" not in network:
            # As in a sweep, what a network has no use for is ignored, so that one grid can hold several.
            usual = family_of(network).widths
            widths = usual if self.widths is None or not usual else np.atleast_1d(self.widths)
            return Architecture(network, tuple(widths), shape, outputs)
        code = Code.find(network, Path.cwd()) if isinstance(network, str) else Code.of(network)
        return Architecture(code.name, (), shape, outputs, code, canonical_arguments(self.network_args or {}))

    def _members(
        self, settings: Mapping[str, Any], groups: Sequence[tuple[int, ...]], labels: tuple[str, ...]
    ) -> list[Member]:
        random = check_random_state(self.random_state)
        warp_seed, *seeds = random.randint(2**31 - 1, size=1 + len(groups)).tolist()
        matrix = matrix_from(self.user_matrix, labels) if settings["objective"] in USES_MATRIX else None
        own: dict[str, Any] = {
            key: float(settings[key]) for key in ("learning_rate", "weight_decay", "dropout_1", "dropout_2")
        }
        return [
            Member(classes, seed, **own, user_matrix=_part(matrix, classes), warp_seed=warp_seed)
            for classes, seed in zip(groups, seeds, strict=True)
        ]


def _part(matrix: np.ndarray | None, classes: tuple[int, ...]) -> tuple[tuple[float, ...], ...] | None:
    return None if matrix is None else tuple(map(tuple, matrix[np.ix_(classes, classes)].tolist()))


def _trained(
    recipe: Recipe, members: Sequence[Member], train: Dataset, device: str
) -> tuple[list[dict[str, np.ndarray]], list[np.ndarray]]:
    weights, curves, size = [], [], stack_size(recipe, device)
    for first in range(0, len(members), size):
        stack = Stack(recipe, members[first : first + size], train, None, device)
        while not stack.done:
            stack.train_epoch()
        for i in range(len(stack.members)):
            if epoch := stack.diverged(i):
                raise InputError(f"Training diverged in epoch {epoch}. Lower the learning_rate.")
            weights.append(stack.weights(i))
            curves.append(stack.curves(i)["train/objective"])
    return weights, curves
