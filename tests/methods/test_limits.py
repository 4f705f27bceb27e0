import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import binom, norm

from confshape.errors import InputError
from confshape.methods.binomial import most_errors, upper_bound
from confshape.methods.decision import Rule, offset_rule
from confshape.methods.fixed_rule import certify_fixed, samples_needed_fixed
from confshape.methods.limits import Limit, certify, fit_rule, samples_needed
from confshape.methods.multipliers import KINDS

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def posteriors(seed, classes=3, each=1500, separation=2.0):
    """The exact log-posteriors of Gaussian classes, and the labels."""
    y = np.arange(classes * each) % classes
    x = separation * np.eye(classes)[y] + np.random.default_rng(seed).normal(size=(len(y), classes))
    return log_softmax(separation * x, axis=1), y


def rates(rule, limits, log_p, y):
    counts = np.zeros((log_p.shape[1],) * 2, dtype=int)
    np.add.at(counts, (y, rule.decide(log_p)), 1)
    return np.array([np.divide(*limit.count(counts)) for limit in limits])


def test_rows_columns_and_cells_count_their_own_errors():
    counts = np.array([[90, 1, 2], [4, 80, 8], [16, 32, 70]])
    assert Limit(1, None, 0.1).count(counts) == (12, 92)
    assert Limit(None, 1, 0.1).count(counts) == (33, 211)
    assert Limit(2, 0, 0.1).count(counts) == (16, 118)


@quick
@given(st.integers(0, 50), st.integers(1, 5000), st.floats(1e-6, 0.2))
def test_the_bound_is_the_rate_whose_lower_tail_is_alpha(errors, correct, alpha):
    bound = upper_bound(errors, errors + correct, alpha)
    assert binom.cdf(errors, errors + correct, bound) <= alpha * (1 + 1e-4)
    assert most_errors(float(bound), errors + correct, alpha) >= errors
    if correct > 1:
        assert binom.cdf(errors, errors + correct, bound) == pytest.approx(alpha, rel=1e-4)


@quick
@given(
    st.lists(st.tuples(st.integers(1, 60), st.floats(0, 1)), min_size=2, max_size=5), st.floats(0.001, 0.9)
)
def test_the_bound_holds_for_a_pool_of_classes_with_different_rates(strata, alpha):
    chances = np.ones(1)
    for size, rate in strata:
        chances = np.convolve(chances, binom.pmf(range(size + 1), size, round(rate, 6)))
    samples = len(chances) - 1
    pooled = chances @ np.arange(samples + 1) / samples
    assert chances[upper_bound(np.arange(samples + 1), samples, alpha) < pooled - 1e-12].sum() <= alpha + 1e-9


@pytest.mark.parametrize("kind", KINDS)
class TestContract:
    @pytest.mark.parametrize(
        "limits",
        [
            [Limit(0, None, 0.05)],
            [Limit(None, 1, 0.02)],
            [Limit(2, 1, 0.02)],
            [Limit(0, None, 0.08), Limit(None, 1, 0.03), Limit(1, 2, 0.05)],
            [Limit(0, None, 0.12), Limit(None, 0, 0.15)],
        ],
    )
    def test_reachable_limits_are_met_and_certified(self, kind, limits):
        maxima = np.array([limit.max for limit in limits])
        data, held = posteriors(0), posteriors(1)
        assert (rates(fit_rule(kind, limits, *data, [1500] * 3), limits, *data) < maxima).all()
        certificate = certify(kind, limits, *data, *held)
        assert certificate.met and (certificate.bounds <= maxima).all()
        assert np.allclose(
            np.divide(certificate.errors, certificate.samples), rates(certificate.rule, limits, *held)
        )
        true_rates = rates(certificate.rule, limits, *posteriors(2, each=30_000))
        assert (true_rates <= certificate.bounds).all() and (true_rates / maxima).max() > 0.5

    def test_two_classes_reach_the_neyman_pearson_curve(self, kind):
        rule = certify(kind, [Limit(0, None, 0.02)], *posteriors(0, 2), *posteriors(1, 2)).rule
        misses = rates(rule, [Limit(0, None, 1), Limit(1, None, 1)], *posteriors(2, 2, each=100_000))
        assert norm.isf(misses).sum() == pytest.approx(2 * np.sqrt(2), abs=0.04)
        assert 0.008 < misses[0] < 0.02

    def test_a_hundred_classes(self, kind):
        limits = [Limit(3, None, 0.2), Limit(None, 5, 0.003)]
        data, (log_p, y) = (posteriors(seed, 100, 40, 3.5) for seed in (0, 1))
        certificate = certify(kind, limits, *data, log_p, y)
        assert certificate.met
        assert np.mean(certificate.rule.decide(log_p) == y) > np.mean(log_p.argmax(1) == y) - 0.06

    def test_slack_limits_leave_the_decisions_and_get_lower_bounds(self, kind):
        log_p, y = posteriors(1)
        certificate = certify(kind, [Limit(0, None, 0.4)], *posteriors(0), log_p, y)
        assert certificate.met and certificate.bounds[0] < 0.2
        assert np.mean(certificate.rule.decide(log_p) == log_p.argmax(1)) > 0.98

    @pytest.mark.parametrize(
        "limits",
        [
            [Limit(0, None, 0.01), Limit(None, 0, 0.01)],
            [Limit(k, None, 0.01) for k in range(3)],
            [Limit(None, 0, 0)],
        ],
    )
    def test_impossible_limits_give_a_trade_off_that_keeps_every_class(self, kind, limits):
        data, (log_p, y) = posteriors(0), posteriors(1)
        certificate = certify(kind, limits, *data, log_p, y)
        assert not certificate.met
        assert certificate.rule == fit_rule(kind, limits, *data, [1500] * 3)
        assert (rates(certificate.rule, [Limit(k, None, 1) for k in range(3)], log_p, y) < 0.7).all()
        assert (rates(certificate.rule, limits, *posteriors(2, each=30_000)) < certificate.bounds).all()

    def test_zeros_and_ties(self, kind):
        def coarse(seed):
            log_p, y = posteriors(seed)
            return np.where(log_p < -7, -np.inf, log_p.round()), y

        limits = [Limit(0, None, 0.05)]
        certificate = certify(kind, limits, *coarse(0), *coarse(1))
        assert certificate.met and np.isfinite(certificate.rule.probabilities(coarse(1)[0])).all()
        assert rates(fit_rule(kind, limits, *coarse(0), [1500] * 3), limits, *coarse(0)) < 0.05

    def test_a_class_with_no_samples_is_not_certified(self, kind):
        log_p, y = posteriors(0, each=100)
        certificate = certify(kind, [Limit(0, None, 0.5)], *2 * (log_p[y > 0], y[y > 0]))
        assert (certificate.met, certificate.bounds, certificate.samples) == (False, (1.0,), (0,))

    @pytest.mark.parametrize(("limit_max", "confidence"), [(0.05, 0.95), (0.005, 0.99), (0.3, 0.5)])
    def test_samples_needed_is_exact_for_a_perfect_model(self, kind, limit_max, confidence):
        def met(each):
            data = posteriors(0, 2, each, separation=20)
            return certify(kind, [Limit(0, None, limit_max)], *data, *data, confidence).met

        needed = samples_needed(limit_max, confidence)
        assert met(needed) and not met(needed - 1)

    def test_bounds_fail_no_more_often_than_stated(self, kind):
        """At confidence 0.5 the allowance is large enough for a few draws to show an excess."""
        failures = 0
        for seed in range(100):
            data, held = posteriors(2 * seed, 2, 100), posteriors(2 * seed + 1, 2, 100)
            certificate = certify(kind, [Limit(0, None, 0.04)], *data, *held, confidence=0.5)
            grid = norm.ppf((np.arange(4000) + 0.5) / 4000, 4, np.sqrt(8))
            log_p = log_softmax(np.c_[grid, 0 * grid], axis=1)
            failures += certificate.rule.decide(log_p).mean() > certificate.bounds[0]
        assert 10 < failures <= 55

    def test_bounds_hold_after_a_search(self, kind):
        simulate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "bounds.py"))["simulate"]
        shares = simulate(20, kind)
        assert shares["bound_failed"] <= 0.15 and shares["certified"] >= 0.9


@pytest.mark.parametrize(("limits", "confidence"), [(1, 0.95), (3, 0.99), (1, 0.5)])
def test_samples_needed_is_exact_for_a_perfect_fixed_rule(limits, confidence):
    def met(each):
        held = posteriors(0, 2, each, separation=20)
        return certify_fixed(offset_rule(np.zeros(2)), [Limit(0, None, 0.05)] * limits, *held, confidence).met

    needed = samples_needed_fixed(0.05, limits, confidence)
    assert met(needed) and not met(needed - 1)


def test_a_corrected_rule_beats_offsets_and_survives_json():
    def patterned(seed):
        log_p, y = posteriors(seed)
        return log_p, np.where(log_p[:, 2] - log_p[:, 1] > 7, 0, y)

    limits, (log_p, y) = [Limit(0, None, 0.1)], patterned(1)
    rules = {kind: certify(kind, limits, *patterned(0), log_p, y).rule for kind in KINDS}
    errors = {kind: np.mean(rule.decide(log_p) != y) for kind, rule in rules.items()}
    assert errors["expected-cost"] < errors["offsets"] - 0.03
    assert Rule.from_json(json.loads(json.dumps(rules["expected-cost"].to_json()))) == rules["expected-cost"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Limit(None, None, 0.1), "needs an actual class"),
        (lambda: Limit(1, 1, 0.1), "two different"),
        (lambda: Limit(1, None, 5), "5 % is 0.05"),
        (lambda: samples_needed(0), "exactly 0"),
        (lambda: samples_needed(0.1, 95), "95 % is 0.95"),
        (lambda: fit_rule("offset", [Limit(0, None, 0.1)], *posteriors(0), [9] * 3), "Did you mean"),
        (lambda: fit_rule("offsets", [], *posteriors(0), [9] * 3), "at least one"),
        (lambda: fit_rule("offsets", [Limit(3, None, 0.1)], *posteriors(0), [9] * 3), "outside 0 to 2"),
        (lambda: fit_rule("offsets", [Limit(0, None, 1)], np.full((2, 2), np.nan), [0, 1], [9] * 2), "NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
