import json

import numpy as np
import pytest
from scipy.special import log_softmax

from confshape.errors import InputError
from confshape.methods.calibration import fit_calibration
from confshape.methods.correction import fit_correction
from confshape.methods.decision import Rule, cost_rule, offset_rule


def posteriors(samples=6000, classes=3, seed=0):
    """The exact log-posteriors of Gaussian classes, and the labels."""
    y = np.arange(samples) % classes
    x = 2 * np.eye(classes)[y] + np.random.default_rng(seed).normal(size=(samples, classes))
    return log_softmax(2 * x, axis=1), y


@pytest.mark.parametrize("temperature", [0.1, 1, 30])
def test_calibration_undoes_a_temperature_and_a_bias(temperature):
    log_p, y = posteriors()
    distorted = log_softmax(temperature * (log_p + np.array([1, 0, -1])), axis=1)
    calibration = fit_calibration(distorted, y)
    assert calibration.temperature == pytest.approx(temperature, rel=0.08)
    assert np.abs(calibration.probabilities(distorted) - np.exp(log_p)).mean() < 0.01


@pytest.mark.parametrize("zero", [-np.inf, -700])
def test_a_few_zeros_on_the_actual_class_do_not_set_the_temperature(zero):
    log_p, y = posteriors()
    log_p[np.arange(10), y[:10]] = zero
    assert fit_calibration(log_p, y).temperature == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("samples", [0, 1, 50])
def test_calibration_on_little_data_without_a_mistake_keeps_the_decisions(samples):
    log_p, _ = posteriors(50)
    y = log_p.argmax(1)
    p = fit_calibration(log_p[:samples], y[:samples]).probabilities(log_p)
    assert np.allclose(p.sum(1), 1) and np.mean(p.argmax(1) == y) > 0.95


def test_exact_probabilities_get_no_correction():
    log_p, y = posteriors(3000)
    assert fit_correction(log_p.T, y)[0] is None


def test_a_correction_learns_a_pattern_of_mistakes_and_does_not_flatter_itself():
    def patterned(seed):
        log_p, y = posteriors(3000, seed=seed)
        return log_p.T, np.where(log_p[:, 2] - log_p[:, 1] > 7, 0, y)

    (scores, y), (new_scores, new_y) = patterned(0), patterned(1)
    correction, unseen = fit_correction(scores, y)
    error = np.mean(correction.apply(new_scores).argmax(0) != new_y)
    assert error < np.mean(new_scores.argmax(0) != new_y) - 0.03
    assert np.mean(unseen.argmax(0) != y) == pytest.approx(error, abs=0.02)


def test_offsets_move_decisions_but_not_probabilities():
    log_p = np.array([[np.log(0.6), np.log(0.4)], [np.log(0.9), np.log(0.1)], [0, -np.inf]])
    rule = offset_rule(np.array([0, 1]))
    assert rule.decide(log_p).tolist() == [1, 0, 0]
    assert np.allclose(rule.probabilities(log_p), np.exp(log_p))


def test_two_class_costs_put_the_threshold_at_their_ratio():
    log_p, y = posteriors(classes=2)
    rule = cost_rule(np.array([[0, 1], [9, 0]]), log_p, y)
    assert np.array_equal(rule.decide(log_p), rule.probabilities(log_p)[:, 1] > 0.1)


def test_a_rule_survives_json():
    for rule in offset_rule(np.arange(3)), cost_rule(1 - np.eye(3), *posteriors(300)):
        assert json.loads(json.dumps(rule.to_json(), allow_nan=False)) == rule.to_json()
        assert Rule.from_json(rule.to_json()) == rule


@pytest.mark.parametrize(
    "call",
    [
        lambda: offset_rule(np.array([0, np.nan])),
        lambda: cost_rule(np.eye(2), *posteriors(30)),
        lambda: Rule.from_json({"format": 99}),
    ],
)
def test_bad_numbers_are_refused(call):
    with pytest.raises(InputError):
        call()
