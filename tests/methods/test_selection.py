from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, log_loss

from confshape import InputError
from confshape.methods.budget import choose_within
from confshape.methods.combining import fit_combiner
from confshape.methods.confusion import confusion_counts, mistakes
from confshape.methods.coupling import pairs
from confshape.methods.folds import stratified_folds
from confshape.methods.oracle import oracle_errors
from confshape.methods.probabilities import cross_entropy, sigmoid
from confshape.methods.reading import averaged, pair_scores
from confshape.methods.selection import CRITERIA, Evidence, select

Y = np.repeat(np.arange(3), 20)
RIGHT = np.array([np.where(i == Y, 2.0, np.where(j == Y, -2.0, 0.0)) for i, j in pairs(3)])
COUPLE = fit_combiner("wu-lin-weng", "none", 3).log_p


def evidence(log_odds, train_error=None, train_loss=None, stress_loss=None, weights=None):
    zeros = np.zeros(log_odds.shape[:2])
    scores = [zeros if each is None else np.array(each) for each in (train_error, train_loss, stress_loss)]
    return Evidence(
        3,
        COUPLE,
        np.array(weights or [10] * len(log_odds)),
        *scores,
        log_odds,
        Y,
        np.zeros(scores[1].shape, bool),
    )


def winners(name, found):
    return select(name, found)[0].argmax(0).tolist()


def noisy_pool(seed, sets, weights=None):
    generator = np.random.default_rng(seed)
    log_odds = RIGHT + 2 * generator.normal(size=(sets, *RIGHT.shape))
    return evidence(log_odds, *generator.random((3, sets, 3)), weights)


@pytest.mark.parametrize("name", CRITERIA)
class TestEveryCriterion:
    def test_prefers_a_set_that_is_better_in_all_ways(self, name):
        worse = [[1, 1, 1], [0, 0, 0], [1, 1, 1]]
        assert winners(name, evidence(np.stack([-RIGHT, RIGHT, -RIGHT]), worse, worse, worse)) == [1, 1, 1]

    def test_takes_shared_networks_whole(self, name):
        worse = [[1], [0], [1]]
        assert winners(name, evidence(np.stack([-RIGHT, RIGHT, -RIGHT]), worse, worse, worse)) == [1]

    def test_reads_the_samples_only_if_it_says_so(self, name):
        found = noisy_pool(0, 8)
        other = replace(found, log_odds=noisy_pool(1, 8).log_odds, y=Y[::-1])
        same = all(map(np.array_equal, select(name, found), select(name, other)))
        assert same != CRITERIA[name].reads_validation

    @given(seed=st.integers(0, 99), top_k=st.integers(1, 5), budget=st.integers(30, 400))
    def test_keeps_to_top_k_and_the_budget(self, name, seed, top_k, budget):
        found = noisy_pool(seed, 4, [10, 25, 10, 40])
        choice, _ = select(name, found, top_k, budget)
        assert 1 <= choice.sum(0).min() <= choice.sum(0).max() <= top_k
        assert choice.sum(1) @ found.weights <= budget
        assert (select(name, found, top_k)[0].sum(0) == min(top_k, 4)).all()


def test_each_criterion_reads_its_own_evidence():
    # Set 0 is never wrong but barely sure; set 1 is sure, and wrong once in the first pair.
    timid, bold = RIGHT / 100, RIGHT * 2
    bold[0, 0] = -1
    scores = [[0, 1, 1], [1, 0, 0]], [[1, 1, 0], [0, 0, 1]], [[1, 0, 1], [0, 1, 0]]
    found = evidence(np.stack([timid, bold]), *scores)
    expected = {
        "whole-set": [0, 0, 0],
        "train-error": [0, 1, 1],
        "train-loss": [1, 1, 0],
        "stress-loss": [1, 0, 1],
        "validation-error": [0, 0, 0],
        "validation-loss": [1, 1, 1],
        "greedy": [1, 1, 1],
    }
    assert {name: winners(name, found) for name in expected} == expected


@pytest.mark.parametrize("seed", range(5))
def test_greedy_swaps_lower_the_coupled_loss(seed):
    found = noisy_pool(seed, 8)
    start, end = (
        cross_entropy(COUPLE(averaged(found.log_odds, select(name, found)[0])), Y)
        for name in ("stress-loss", "greedy")
    )
    assert end < start


def test_a_budget_goes_where_it_buys_most():
    scores, costs = np.array([[0.5, 0.9, 0.2], [0.4, 0.1, 0.3]]), np.array([10, 30])
    assert choose_within(scores, costs, 1, 50).argmax(0).tolist() == [0, 1, 0]
    assert choose_within(scores, costs, 1, 90).argmax(0).tolist() == [1, 1, 0]
    # A second network goes first to the pair whose best score is worst.
    assert choose_within(scores, np.array([10, 10]), 2, 40).sum(0).tolist() == [2, 1, 1]
    with pytest.raises(InputError, match="smallest possible model has 30 weights"):
        choose_within(scores, costs, 1, 29)


def test_among_equal_networks_the_oracles_gain_is_luck_and_the_split_half_estimate_shows_it():
    found = []
    for seed in range(30):
        log_odds = noisy_pool(seed, 20).log_odds
        found.append([np.mean(COUPLE(log_odds[0].T).argmax(1) != Y), *oracle_errors(log_odds, Y, 3, COUPLE)])
    any_set, bound, split_half = np.mean(found, axis=0)
    assert bound < any_set - 0.05
    assert split_half == pytest.approx(any_set, abs=0.03)


def test_pair_scores_agree_with_scikit_learn():
    log_odds = np.random.default_rng(0).normal(size=(3, len(Y)))
    error, loss = pair_scores(log_odds, Y, 3)
    for pair, (i, j) in enumerate(pairs(3)):
        own = np.isin(Y, (i, j))
        assert loss[pair] == pytest.approx(log_loss(Y[own] == i, sigmoid(log_odds[pair, own])))
        assert error[pair] == pytest.approx(np.mean((log_odds[pair, own] >= 0) != (Y[own] == i)))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_confusion_counts_keep_a_place_for_absent_classes(samples):
    actual, predicted = np.transpose(samples)
    counts = confusion_counts(actual, predicted, 5)
    assert (counts == confusion_matrix(actual, predicted, labels=range(5))).all()
    assert mistakes(counts) == ((actual != predicted).sum(), len(actual))
    assert mistakes(counts, actual=1) == (((actual == 1) & (predicted != 1)).sum(), (actual == 1).sum())
    assert mistakes(counts, predicted=1) == (((actual != 1) & (predicted == 1)).sum(), (actual != 1).sum())
    assert mistakes(counts, 1, 2) == (((actual == 1) & (predicted == 2)).sum(), (actual == 1).sum())


@given(st.lists(st.integers(0, 3), min_size=1))
def test_folds_share_out_every_class(classes):
    y = np.array(classes)
    fold = stratified_folds(y)
    assert all(np.ptp(np.bincount(fold[y == k], minlength=5)) <= 1 for k in range(4))
