from dataclasses import replace

import numpy as np
import pytest

from modsieve.policy import Vote
from modsieve.tools.calibration.label_update import LabelUpdater
from modsieve.tools.calibration.simulation import LabelData
from modsieve.tools.calibration.thresholds import CalibrationTarget, calibrate_label
from modsieve.tools.metrics import compute_macro_f1

TARGET = CalibrationTarget(false_blocks=0.001)
NO_BLOCK_TARGET = CalibrationTarget()


@pytest.fixture(scope="module")
def current(simulate_population):
    settings = calibrate_label(*simulate_population(10_000, seed=100), TARGET)
    assert settings.block_threshold is not None
    return settings


def update_label(settings, data, target=TARGET, **options):
    return LabelUpdater(settings, data, target, **options).update(target.extra_misses)


@pytest.mark.parametrize("seed", range(5))
def test_80_posts_keep_every_setting(current, simulate_population, seed):
    assert update_label(current, LabelData(*simulate_population(80, seed))).settings == current


def test_warnings_state_required_sample_sizes(current, simulate_population):
    warnings = "\n".join(update_label(current, LabelData(*simulate_population(60, 0))).warnings)
    assert "149 positive posts" in warnings
    assert "2,995 negative posts" in warnings


def test_wrong_threshold_is_replaced(current, simulate_population):
    data = LabelData(*simulate_population(400, seed=0))
    settings = update_label(current.with_threshold(0.99), data).settings
    assert 0.2 < settings.threshold < 0.8
    assert settings.block_threshold == current.block_threshold


def test_lowered_threshold_keeps_exit_margin(current, simulate_population):
    scores, y_true = simulate_population(80, seed=0)
    target = replace(TARGET, threshold=0.02)
    settings = update_label(current, LabelData(scores, y_true), target).settings
    assert all(lower < 0.02 for lower, _ in settings.calibration.exits)


def test_new_base_rate_refits_coefficients(current, simulate_population):
    data = LabelData(*simulate_population(2000, seed=0, positive_rate=0.05))
    non_blocking = replace(current, block_threshold=None)
    settings = update_label(non_blocking, data, NO_BLOCK_TARGET).settings
    scores, y_true = simulate_population(20_000, seed=1, positive_rate=0.05)
    outcome = settings.simulate(scores)
    assert outcome.scores.mean() == pytest.approx(0.05, abs=0.015)
    assert outcome.judged.mean() <= current.simulate(scores).judged.mean()
    old_f1 = compute_macro_f1(y_true, current.predict_flags(scores))
    assert compute_macro_f1(y_true, settings.predict_flags(scores)) >= old_f1


def test_uncertified_block_threshold_keeps_coefficients(current, simulate_population):
    data = LabelData(*simulate_population(2000, seed=0, positive_rate=0.05))
    update = update_label(current, data)
    assert update.settings.calibration.screen == current.calibration.screen
    assert update.settings.block_threshold == current.block_threshold
    assert "scale of the block threshold" in update.warnings[0]


def test_community_thresholds_keep_coefficients(current, simulate_population):
    data = LabelData(*simulate_population(2000, seed=0, positive_rate=0.05))
    non_blocking = replace(current, block_threshold=None)
    update = update_label(non_blocking, data, NO_BLOCK_TARGET, has_community_thresholds=True)
    assert update.settings.calibration.screen == current.calibration.screen


def test_large_sample_restores_disabled_settings(current, simulate_population):
    data = LabelData(*simulate_population(6000, seed=0))
    settings = update_label(replace(current.without_exits(), block_threshold=None), data).settings
    assert settings.block_threshold is not None
    assert settings.simulate(data.negatives).judged.mean() < 0.6


def test_violated_exit_bound_is_widened(current, simulate_population):
    data = LabelData(*simulate_population(1000, seed=0))
    loose_settings = current.with_exits(lower=current.threshold)
    settings = update_label(loose_settings, data).settings
    full_depth_flags = settings.without_exits().predict_flags(data.positives)
    assert (full_depth_flags & ~loose_settings.predict_flags(data.positives)).mean() > 0.1
    assert (full_depth_flags & ~settings.predict_flags(data.positives)).mean() <= 0.02


def test_flagged_only_posts_keep_settings(current, simulate_population):
    scores, y_true = simulate_population(5000, seed=0)
    flags = current.predict_flags(scores)
    data = LabelData(scores[flags], y_true[flags])
    assert update_label(current, data, is_flagged_only=True).settings == current


def test_flag_rate_accounts_for_vote(current, simulate_population):
    scores, y_true = simulate_population(1000, seed=0)
    scores = replace(scores, is_rule_matched=np.arange(1000) % 10 == 0)
    with_vote = replace(current, vote=Vote(model=6, rule=3, intercept=-2), block_threshold=None)
    target = CalibrationTarget(threshold=0.001, max_flag_rate=0.2)
    settings = update_label(with_vote, LabelData(scores, y_true), target).settings
    assert settings.predict_flags(scores).mean() == pytest.approx(0.2, abs=0.015)
    assert replace(settings, vote=None).predict_flags(scores).mean() < 0.17


def test_unreachable_flag_rate_keeps_threshold(current, simulate_population):
    scores, y_true = simulate_population(80, seed=0)
    data = LabelData(replace(scores, is_flagged=y_true), y_true)
    update = update_label(current, data, replace(TARGET, max_flag_rate=0.01))
    assert update.settings.threshold == current.threshold
    assert any("cannot be limited to 1.00%" in warning for warning in update.warnings)
