import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from confshape.errors import InputError
from confshape.methods.coupling import COUPLINGS, couple, couple_log_odds, pairs

PROBABILISTIC = [name for name, coupling in COUPLINGS.items() if coupling.probabilistic]
LIBSVM = json.loads((Path(__file__).parent / "libsvm" / "reference.json").read_text())["cases"]
quick = settings(max_examples=20)


def differences(scores):
    i, j = np.transpose(pairs(scores.shape[1]))
    return scores[:, i] - scores[:, j]


def square(log_odds, classes):
    full = np.zeros((len(log_odds), classes, classes))
    full[:, *np.triu_indices(classes, 1)] = log_odds
    return full - full.transpose(0, 2, 1)


def contradictory(classes, seed=0, spread=3.0, samples=20):
    return np.random.default_rng(seed).normal(0, spread, (samples, len(pairs(classes))))


def solved(method, classes=6, spread=3.0):
    """p, and r with zeros on the diagonal."""
    log_odds = contradictory(classes, spread=spread)
    r = expit(square(log_odds, classes)) * (1 - np.eye(classes))
    return np.exp(couple_log_odds(log_odds, classes, method)), r


@pytest.mark.parametrize("method", PROBABILISTIC)
class TestEveryProbabilisticCoupling:
    @quick
    @given(classes=st.integers(2, 12), seed=st.integers(0, 1000))
    def test_recovers_the_distribution_behind_consistent_pairs(self, method, classes, seed):
        p = np.random.default_rng(seed).dirichlet(np.full(classes, 2.0), 7)
        np.testing.assert_allclose(couple(expit(differences(np.log(p))), classes, method), p, atol=1e-9)

    @pytest.mark.parametrize("classes", [10, 100])
    def test_recovers_tiny_probabilities_down_to_its_floor(self, method, classes):
        log_p = log_softmax(np.random.default_rng(0).normal(0, 12, (4, classes)), 1)
        found = couple_log_odds(differences(log_p), classes, method)
        np.testing.assert_allclose(found, np.maximum(log_p, np.log(1e-12)), atol=0.01)


@pytest.mark.parametrize("method", COUPLINGS)
class TestEveryCoupling:
    @quick
    @given(classes=st.integers(2, 12), seed=st.integers(0, 1000))
    def test_ranks_consistent_classes_in_their_order(self, method, classes, seed):
        scores = np.random.default_rng(seed).normal(0, 2, (5, classes))
        found = couple_log_odds(differences(scores), classes, method)
        np.testing.assert_array_equal(found.argsort(1), scores.argsort(1))

    @quick
    @given(classes=st.integers(2, 8), seed=st.integers(0, 1000))
    def test_gives_a_distribution_for_certain_and_contradictory_pairs(self, method, classes, seed):
        first = np.random.default_rng(seed).integers(0, 2, (20, len(pairs(classes)))).astype(np.float32)
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            p = couple(first, classes, method)
        assert (p > 0).all()
        np.testing.assert_allclose(p.sum(1), 1)

    @pytest.mark.parametrize("size", [50, 1e30, np.inf])
    def test_any_confidence_leaves_the_loss_bounded(self, method, size):
        ordered = np.ones((1, len(pairs(30))))
        signs = np.vstack([ordered, -ordered, np.sign(contradictory(30))])
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            log_p = couple_log_odds((size * signs).astype(np.float32), 30, method)
        assert log_p.min() > -28
        assert log_p[:2].argmax(1).tolist() == [0, 29]

    @quick
    @given(seed=st.integers(0, 1000), spread=st.sampled_from([1, 5, 20]))
    def test_does_not_depend_on_the_order_of_the_classes(self, method, seed, spread):
        log_odds, order = contradictory(6, seed, spread), np.random.default_rng(seed).permutation(6)
        shuffled = square(log_odds, 6)[:, order][:, :, order][:, *np.triu_indices(6, 1)]
        expected = couple_log_odds(log_odds, 6, method)[:, order]
        np.testing.assert_allclose(couple_log_odds(shuffled, 6, method), expected, atol=0.01)

    def test_zero_and_one_are_equally_certain(self, method):
        np.testing.assert_allclose(couple(np.array([[1.0, 0.0, 1.0]]), 3, method), 1 / 3)

    def test_a_long_input_gives_what_its_rows_give_alone(self, method):
        first, rows = np.random.default_rng(2).random((3000, 45)), [0, 1500, -1]
        np.testing.assert_allclose(couple(first, 10, method)[rows], couple(first[rows], 10, method))

    def test_takes_no_samples(self, method):
        assert couple(np.empty((0, 6)), 4, method).shape == (0, 4)


@pytest.mark.parametrize(
    "method", ["wu-lin-weng", "wu-lin-weng-1", "hastie-tibshirani", "price-knerr-personnaz-dreyfus", "voting"]
)
def test_a_class_that_wins_its_pairs_wins_whatever_the_other_networks_say(method):
    log_odds = contradictory(10, spread=40, samples=200)
    log_odds[:, :9] = 6
    assert (couple_log_odds(log_odds, 10, method).argmax(1) == 0).all()


@pytest.mark.parametrize("method", ["price-knerr-personnaz-dreyfus", "such-barreda", "voting"])
def test_a_cycle_goes_to_the_mildest_loser_though_all_probabilities_round_to_one(method):
    # 0 beats 1, 1 beats 2 and 2 beats 0. In row k, class k loses by the least.
    log_odds = np.array([[60.0, -50, 60], [50, -60, 60], [60, -60, 50]])
    assert couple_log_odds(log_odds, 3, method).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("classes", LIBSVM)
def test_wu_lin_weng_agrees_with_libsvm_to_its_tolerance(classes):
    first, expected = (np.array(LIBSVM[classes][name]) for name in ("first", "p"))
    np.testing.assert_allclose(couple(first, int(classes)), expected, atol=0.005 / int(classes))


def test_wu_lin_weng_minimises_its_objective():
    first = np.random.default_rng(1).uniform(0.02, 0.98, 6)
    i, j = np.transpose(pairs(4))
    found = minimize(
        lambda p: (((1 - first) * p[i] - first * p[j]) ** 2).sum(),
        np.full(4, 0.25),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    np.testing.assert_allclose(couple(first[None], 4)[0], found.x, atol=1e-6)


def test_wu_lin_weng_1_solves_its_equations():
    p, r = solved("wu-lin-weng-1")
    np.testing.assert_allclose(((p[:, :, None] + p[:, None]) * r).sum(2) / 5, p, atol=1e-10)


@pytest.mark.parametrize(("classes", "spread"), [(3, 3), (6, 1), (10, 3), (10, 30), (40, 10)])
def test_hastie_tibshirani_gives_each_class_the_wins_that_its_pairs_expect(classes, spread):
    p, r = solved("hastie-tibshirani", classes, spread)
    implied = p[:, :, None] / (p[:, :, None] + p[:, None]) * (1 - np.eye(classes))
    clear_of_floor = p.min(1) > 2e-12
    assert clear_of_floor.sum() > 5
    np.testing.assert_allclose(implied.sum(2)[clear_of_floor], r.sum(2)[clear_of_floor], atol=1e-4)


def test_price_knerr_personnaz_dreyfus_follows_its_formula():
    p, r = solved("price-knerr-personnaz-dreyfus")
    expected = 1 / ((1 / (r + np.eye(6))).sum(2) - 1 - (6 - 2))
    np.testing.assert_allclose(p, expected / expected.sum(1, keepdims=True))


def test_such_barreda_is_least_squares_on_the_log_odds():
    scores = np.linalg.lstsq(differences(np.eye(6)).T, contradictory(6).T)[0].T
    np.testing.assert_allclose(solved("such-barreda")[0], softmax(scores, 1))


def test_such_barreda_commutes_with_a_change_of_priors():
    log_odds, priors = contradictory(5), np.log([[0.5, 0.2, 0.1, 0.15, 0.05]])
    before = couple_log_odds(log_odds + differences(priors), 5, "such-barreda")
    np.testing.assert_allclose(before, log_softmax(couple_log_odds(log_odds, 5, "such-barreda") + priors, 1))


def test_voting_never_lets_confidence_outweigh_a_vote():
    p, r = solved("voting")
    votes = (r > 0.5).sum(2)
    assert (p[:, :, None] > p[:, None])[votes[:, :, None] > votes[:, None]].all()


def test_refuses_an_unknown_method_and_a_wrong_number_of_pairs():
    with pytest.raises(InputError, match="Did you mean 'voting'"):
        couple(np.ones((1, 3)), 3, "votin")
    with pytest.raises(InputError, match=r"\[samples, 6\]"):
        couple(np.ones((1, 3)), 4)
