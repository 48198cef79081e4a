import numpy as np
import pytest

from modsieve.errors import ModsieveError
from modsieve.tools.calibration.risk_control import ErrorBound
from modsieve.tools.calibration.thresholds import CalibrationTarget, calibrate_label


def test_bounds_hold_on_new_posts(simulate_population):
    target = CalibrationTarget(extra_misses=0.03, extra_flags=0.01, false_blocks=0.002)
    scores, y_true = simulate_population(100_000, seed=99)
    violations = []
    for seed in range(10):
        settings = calibrate_label(*simulate_population(3000, seed), target)
        flags = settings.predict_flags(scores)
        full_depth_flags = settings.without_exits().predict_flags(scores)
        outcome = settings.simulate(scores)
        violations += [
            (full_depth_flags & ~flags)[y_true].mean() > target.extra_misses,
            (~full_depth_flags & flags)[~y_true].mean() > target.extra_flags,
            (outcome.scores[~y_true] >= settings.block_threshold).mean() > target.false_blocks,
        ]
        assert outcome.judged[~y_true].mean() < 0.6  # a possible block needs the judge
        assert outcome.scores.mean() == pytest.approx(y_true.mean(), abs=0.03)
    assert sum(violations) <= 3  # of 30 bounds, each at 95% confidence


def test_small_sample_certifies_nothing_for_new_label(simulate_population):
    scores, y_true = simulate_population(60, seed=0)
    settings = calibrate_label(scores, y_true, CalibrationTarget(false_blocks=0.001))
    assert settings.simulate(scores).judged.all()
    assert settings.block_threshold is None


def test_single_class_is_rejected(simulate_population):
    scores, _ = simulate_population(60, seed=0)
    with pytest.raises(ModsieveError, match="0 positive"):
        calibrate_label(scores, np.zeros(60, bool), CalibrationTarget())


def test_threshold_rises_to_flag_rate(simulate_population):
    traffic, _ = simulate_population(5000, seed=1)
    target = CalibrationTarget(extra_misses=0.005, extra_flags=0.005, max_flag_rate=0.2)
    settings = calibrate_label(*simulate_population(5000, seed=0), target, traffic)
    assert settings.predict_flags(traffic).mean() == pytest.approx(0.2, abs=0.015)


def test_block_threshold_respects_hard_negatives(simulate_population):
    scores, y_true = simulate_population(6000, seed=1)
    traffic = scores[~y_true]
    target = CalibrationTarget(false_blocks=0.002)
    baseline = calibrate_label(scores, y_true, target, traffic)
    y_true[np.flatnonzero(y_true)[:40]] = False
    settings = calibrate_label(scores, y_true, target, traffic)
    assert settings.block_threshold > baseline.block_threshold
    assert settings.predict_blocks(scores[~y_true]).mean() <= 0.002


def test_bound_uses_effective_sample_size():
    no_errors = np.zeros(200, bool)
    assert ErrorBound(0.02, 0.95, np.ones(200)).is_certified(no_errors)
    audit_weights = np.r_[np.ones(190), np.full(10, 100.0)]
    assert not ErrorBound(0.02, 0.95, audit_weights).is_certified(no_errors)
