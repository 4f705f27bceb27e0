"""Couplings turn a probability for each pair of classes into a probability for each class.

A coupling reads `log_odds` [classes, classes, samples], where [i, j] favours class i over class j, and gives
probabilities [classes, samples] up to scale. Log-odds keep apart what probabilities would round to 1, and
samples come last because NumPy is slow on a short last axis. Below, r_ij is the probability of i against j.

The formulas were checked against public implementations, such as LIBSVM and kernlab, not against the papers.
The ONNX writer traces this code, so only `in_chunks` may count samples, and nothing branches on values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from confshape.errors import InputError, check_choice

# The square of exp(-this) is still an ordinary float.
_MOST_LOG_ODDS = 300.0
# Rounding in a linear solver is near 1e-15, so it cannot order classes above this. It also bounds a
# sample's loss, at 27.6.
_LEAST_PROBABILITY = 1e-12
# Each round cuts the error to less than half; 12 leave it near 1e-6.
_HASTIE_TIBSHIRANI_ROUNDS = 12
_CHUNK_CELLS = 1 << 16
_FEWEST_IN_CHUNK = 32


def pairs(classes: int) -> list[tuple[int, int]]:
    """Every pair (i, j) with i < j, in the order that all arrays over pairs follow."""
    return list(combinations(range(classes), 2))


def _identity(log_odds: np.ndarray) -> np.ndarray:
    return np.eye(log_odds.shape[0])[:, :, None]


def _pair_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """r, with zeros on the diagonal. Unlike 1 - r_ji, this keeps the digits of a tiny r_ij."""
    return (1 - _identity(log_odds)) / (1 + np.exp(-log_odds))


def _stationary(rates: np.ndarray) -> np.ndarray:
    """Where a Markov chain settles, if it moves from state j to state i at rates[i, j].

    It removes one state after another and reroutes its flow. Nothing is subtracted, so even tiny
    probabilities keep their digits.
    """
    inflows = []
    for _ in range(rates.shape[0] - 1):
        inflows.append(rates[0, 1:] / rates[1:, 0].sum(0))
        rerouted = rates[1:, :1] * inflows[-1]
        rerouted += rates[1:, 1:]
        rates = rerouted
    # Ones, made without counting the samples.
    p = 1 + 0 * inflows[-1]
    for inflow in reversed(inflows):
        p = np.concatenate([(inflow * p).sum(0, keepdims=True), p])
    return p / p.sum(0)


def _wu_lin_weng(log_odds: np.ndarray) -> np.ndarray:
    """Least squares on r_ji p_i = r_ij p_j, solved exactly where LIBSVM iterates."""
    r = _pair_probabilities(log_odds)
    q = _identity(r) * (r * r).sum(0) - r * r.transpose(1, 0, 2)
    # The least p'Qp with sum(p) = 1 has Qp constant. Adding 1 to every entry of Q keeps that solution,
    # and makes the matrix positive definite even when the pair probabilities agree and Qp is zero.
    return np.linalg.solve((q + 1).transpose(2, 0, 1), np.ones((r.shape[0], 1)))[:, :, 0].T


def _wu_lin_weng_1(log_odds: np.ndarray) -> np.ndarray:
    """Solves p_i = sum_j (p_i + p_j) r_ij / (classes - 1), which is a Markov chain's balance."""
    return _stationary(_pair_probabilities(log_odds))


def _hastie_tibshirani(log_odds: np.ndarray) -> np.ndarray:
    """Solves sum_j p_i / (p_i + p_j) = sum_j r_ij, with equal weights on the pairs.

    The authors' own iteration crawls when pairs are confident. Maystre and Grossglauser's iterative Luce
    spectral ranking has the same fixed point, and reaches it in a few rounds. Each costs classes ** 3.
    """
    r = _pair_probabilities(log_odds)
    p = _stationary(r)
    for _ in range(_HASTIE_TIBSHIRANI_ROUNDS):
        # Along a chain of confident pairs, p would otherwise shrink until the rates overflow.
        p = p + _LEAST_PROBABILITY**3
        p = _stationary(r / (p[:, None] + p))
    return p


def _price_knerr_personnaz_dreyfus(log_odds: np.ndarray) -> np.ndarray:
    """p_i = 1 / (sum_j 1 / r_ij - (classes - 2)), which is one over the summed odds against class i."""
    return 1 / np.exp(-log_odds).sum(1)


def _such_barreda(log_odds: np.ndarray) -> np.ndarray:
    """Least squares on log p_i - log p_j = log_odds_ij, whose solution is each class's mean log-odds.

    It is Bayes covariant: new class priors give the same result before coupling as after.
    """
    scores = log_odds.sum(1) / log_odds.shape[0]
    return np.exp(scores - scores.max(0))


def _voting(log_odds: np.ndarray) -> np.ndarray:
    """Shares of the votes, which rank the classes but are no estimate of their probabilities.

    A drawn pair splits its vote. Of classes with equal votes, the one with the least odds against it leads.
    """
    votes = (np.sign(log_odds).sum(1) + (log_odds.shape[0] - 1)) / 2
    # The bonus stays below half a vote, and through the logarithm no confidence rounds it away.
    return votes + 0.25 / (1 - np.log(_price_knerr_personnaz_dreyfus(log_odds)))


@dataclass(frozen=True)
class Coupling:
    summary: str
    couple: Callable[[np.ndarray], np.ndarray]
    # Whether pair probabilities that come from one distribution give that distribution back.
    probabilistic: bool = True


COUPLINGS: dict[str, Coupling] = {
    "wu-lin-weng": Coupling("Wu, Lin and Weng's second method, as in LIBSVM: least squares", _wu_lin_weng),
    "wu-lin-weng-1": Coupling("Wu, Lin and Weng's first method: a Markov chain's balance", _wu_lin_weng_1),
    "hastie-tibshirani": Coupling("The least Kullback-Leibler divergence from the pairs", _hastie_tibshirani),
    "price-knerr-personnaz-dreyfus": Coupling(
        "One over the summed odds against each class", _price_knerr_personnaz_dreyfus
    ),
    "such-barreda": Coupling("Šuch and Barreda's Bayes-covariant method: mean log-odds", _such_barreda),
    "voting": Coupling(
        "Shares of the votes; the pair probabilities break ties", _voting, probabilistic=False
    ),
}


@cache
def layout(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of the square, the place of its pair and the sign of its log-odds."""
    first, second = np.triu_indices(classes, 1)
    place, sign = np.zeros((classes, classes), np.int64), np.zeros((classes, classes))
    place[first, second] = place[second, first] = np.arange(len(first))
    sign[first, second], sign[second, first] = 1, -1
    return place, sign


def bounded(log_odds: np.ndarray) -> np.ndarray:
    """Finite log-odds in double precision."""
    return log_odds.astype(np.float64).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)


def as_square(log_odds: np.ndarray, classes: int) -> np.ndarray:
    """[samples, pairs] -> [classes, classes, samples]"""
    place, sign = layout(classes)
    return bounded(log_odds).T.copy()[place] * sign[:, :, None]


def log_normalised(p: np.ndarray) -> np.ndarray:
    """Probabilities [classes, samples] up to scale -> finite log-probabilities."""
    p = np.maximum(p / p.sum(0), _LEAST_PROBABILITY)
    return np.log(p / p.sum(0))


def in_chunks(function: Callable[[np.ndarray], np.ndarray], by_pair: np.ndarray, classes: int) -> np.ndarray:
    """Applies a function of [samples, pairs] to so few samples at a time that their squares stay in cache."""
    count = comb(classes, 2)
    if by_pair.shape[1:] != (count,):
        raise InputError(f"{classes} classes need an array of shape [samples, {count}], not {by_pair.shape}.")
    step = max(_FEWEST_IN_CHUNK, _CHUNK_CELLS // classes**2)
    return np.concatenate([function(by_pair[at : at + step]) for at in range(0, len(by_pair) or 1, step)])


def couple_log_odds(log_odds: np.ndarray, classes: int, method: str = "wu-lin-weng") -> np.ndarray:
    """Log-probabilities [samples, classes] from each pair's log-odds of its first class, [samples, pairs]."""
    check_choice("coupling", method, COUPLINGS)
    coupling = COUPLINGS[method].couple
    return in_chunks(lambda some: log_normalised(coupling(as_square(some, classes))).T, log_odds, classes)


def couple(first: np.ndarray, classes: int, method: str = "wu-lin-weng") -> np.ndarray:
    """[samples, classes] from each pair's probability of its first class, [samples, pairs].

    Prefer `couple_log_odds` where log-odds are at hand: confident probabilities all round to 1.
    """
    # The gap between 1 and the float below it, so that 0 and 1 are equally certain.
    margin = np.finfo(np.float64).epsneg
    first = np.asarray(first, np.float64).clip(margin, 1 - margin)
    return np.exp(couple_log_odds(np.log(first / (1 - first)), classes, method))
