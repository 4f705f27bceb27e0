"""How often certified bounds fail, in a simulation whose true rates are known exactly.

    python -m benchmarks.bounds [--draws 1000] [--kind offsets] [--tightness 0.5]

Four Gaussian classes live on a grid in the plane, so a rule's true rates are finite sums. Each draw is a
small sweep: it trains several models, fits each a rule, ranks them by cross-fitted validation results, and
certifies the winner on fresh data. A draw fails if any of the winner's true rates exceeds its bound.
"""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, softmax

from confshape.methods.confusion import confusion_counts
from confshape.methods.folds import stratified_folds
from confshape.methods.limits import DEFAULT_KIND, Limit, certify, fit_rule
from confshape.methods.multipliers import KINDS

MEANS = np.array([[-1.5, -1.5], [1.5, -1.5], [-1.5, 1.5], [1.5, 1.5]])
SPREADS = np.array([1.0, 0.8, 1.2, 1.0])
CLASS_COUNTS = np.array([400, 200, 300, 300])  # in the validation data, and again in the held data
LIMITS = (Limit(0, None, 0.08), Limit(None, 3, 0.03), Limit(2, 1, 0.05))
TRAINING_SIZES = (5, 10, 20)  # samples per class, one for each candidate model
CONFIDENCE = 0.95

GRID = np.stack(np.meshgrid(*2 * [np.linspace(-5, 5, 60)]), axis=-1).reshape(-1, 2)
CHANCES = softmax(-np.square(GRID - MEANS[:, None]).sum(-1) / (2 * SPREADS[:, None] ** 2), axis=1)


def sample(rng: np.random.Generator, counts: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stratified sample: each one's grid point and class."""
    points = [rng.choice(len(GRID), count, p=chances) for count, chances in zip(counts, CHANCES, strict=True)]
    return np.concatenate(points), np.repeat(np.arange(len(MEANS)), counts)


def train(rng: np.random.Generator, size: int) -> np.ndarray:
    """A nearest-mean model's log-probabilities at every grid point."""
    points, _ = sample(rng, [size] * len(MEANS))
    means = GRID[points].reshape(len(MEANS), size, 2).mean(1)
    return log_softmax(-np.square(GRID[:, None] - means).sum(-1) / 2, axis=1)


def rates(counts: np.ndarray, limits: Sequence[Limit]) -> np.ndarray:
    """Each limit's rate in a confusion matrix whose counts may be fractions."""
    return np.array(
        [counts[limit.cells(len(counts))].sum() / limit.samples(CLASS_COUNTS) for limit in limits]
    )


def rank(kind: str, limits: Sequence[Limit], log_p: np.ndarray, y: np.ndarray) -> tuple[bool, float]:
    """Whether a model breaks a limit, then its error, both by cross-fitting."""
    fold, decisions = stratified_folds(y), np.empty_like(y)
    for held in (fold == k for k in np.unique(fold)):
        rule = fit_rule(kind, limits, log_p[~held], y[~held], CLASS_COUNTS.tolist(), CONFIDENCE)
        decisions[held] = rule.decide(log_p[held])
    counts = confusion_counts(y, decisions, len(MEANS))
    return bool((rates(counts, limits) > [limit.max for limit in limits]).any()), np.mean(decisions != y)


def draw(rng: np.random.Generator, kind: str, limits: Sequence[Limit]) -> dict[str, float]:
    (points, y), (held_points, held_y) = sample(rng, CLASS_COUNTS), sample(rng, CLASS_COUNTS)
    models = [train(rng, size) for size in TRAINING_SIZES]
    winner = min(models, key=lambda model: rank(kind, limits, model[points], y))
    certificate = certify(kind, limits, winner[points], y, winner[held_points], held_y, CONFIDENCE)
    expected_counts = CLASS_COUNTS[:, None] * CHANCES @ np.eye(len(MEANS))[certificate.rule.decide(winner)]
    true_rates = rates(expected_counts, limits)
    return {
        "bound_failed": (true_rates > certificate.bounds).any(),
        "certified": certificate.met,
        "certified_wrongly": certificate.met and (true_rates > [limit.max for limit in limits]).any(),
        "true_error": 1 - np.trace(expected_counts) / CLASS_COUNTS.sum(),
    }


def simulate(draws: int, kind: str = DEFAULT_KIND, tightness: float = 1.0, seed: int = 0) -> dict[str, float]:
    """The mean of each outcome over the draws."""
    rng = np.random.default_rng(seed)
    limits = [replace(limit, max=limit.max * tightness) for limit in LIMITS]
    outcomes = [draw(rng, kind, limits) for _ in range(draws)]
    return {key: round(float(np.mean([outcome[key] for outcome in outcomes])), 4) for key in outcomes[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--kind", choices=KINDS, default=DEFAULT_KIND)
    parser.add_argument("--tightness", type=float, default=1.0, help="multiplies every limit's max")
    parser.add_argument("--seed", type=int, default=0)
    settings, start = vars(parser.parse_args()), time.perf_counter()
    shares = simulate(**settings)
    seconds = round(time.perf_counter() - start)
    print(json.dumps({**settings, "confidence": CONFIDENCE, **shares, "seconds": seconds}))


if __name__ == "__main__":
    main()
