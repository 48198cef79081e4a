import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from modsieve.tools.metrics import (
    Outcomes,
    compute_classification_metrics,
    compute_macro_f1,
    compute_ranking_metrics,
    estimate_relative_change,
    run_paired_test,
)
from tests.support.simulated_outcomes import simulate_outcomes


@pytest.mark.parametrize("size", [1, 2, 5, 200])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_macro_f1_matches_sklearn(size, is_weighted):
    generator = np.random.default_rng(size)
    y_true, y_pred = generator.random((2, size)) < 0.4
    weights = generator.random(size) / 10 if is_weighted else None
    expected = metrics.f1_score(
        y_true, y_pred, labels=[0, 1], average="macro", sample_weight=weights, zero_division=0
    )
    assert compute_macro_f1(y_true, y_pred, weights) == pytest.approx(expected)


def test_classification_metrics_match_confusion_table():
    result = compute_classification_metrics(
        Outcomes.from_arrays([1, 1, 1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 1, 0, 1, 1, 0, 0, 0, 0])
    )
    assert result.precision.value == pytest.approx(3 / 5, abs=1e-6)
    assert result.recall.value == pytest.approx(3 / 4, abs=1e-6)
    assert result.f1.value == pytest.approx(6 / 9, abs=1e-6)
    assert result.macro_f1.value == pytest.approx((6 / 9 + 8 / 11) / 2, abs=1e-6)
    assert result.false_positive_rate.value == pytest.approx(2 / 6, abs=1e-6)


def test_undefined_metrics_are_none():
    negatives = Outcomes.from_arrays([0, 0], [0, 0])
    result = compute_classification_metrics(negatives)
    for name in ("precision", "recall", "f1", "macro_f1"):
        assert getattr(result, name) is None
    assert result.accuracy.value == 1
    assert compute_ranking_metrics(negatives).auroc is None


def test_recall_interval_uses_jeffreys_prior():
    recall = compute_classification_metrics(Outcomes.from_arrays([1] * 5, [1] * 5)).recall
    assert recall.low == pytest.approx(stats.beta.ppf(0.025, 5.5, 0.5), abs=0.03)


def test_calibration_error_detects_miscalibration():
    calibrated = simulate_outcomes(5000, 0)
    halved = Outcomes.from_arrays(calibrated.y_true, calibrated.y_pred, calibrated.scores / 2)
    assert compute_ranking_metrics(calibrated).calibration_error.value < 0.02
    assert compute_ranking_metrics(halved).calibration_error.value == pytest.approx(
        calibrated.scores.mean() / 2, abs=0.02
    )


def test_recall_interval_is_wide_without_audited_false_negatives():
    y_pred = [1] * 50 + [0] * 20
    outcomes = Outcomes.from_arrays(y_pred, y_pred, weights=[1] * 50 + [100] * 20)
    recall = compute_classification_metrics(outcomes).recall
    assert recall.value == 1
    assert recall.low < 0.5


def test_paired_test_matches_mcnemar():
    y_true = [1] * 12 + [0] * 8
    baseline = Outcomes.from_arrays(y_true, [0] * 9 + [1] * 3 + [0] * 8)
    candidate = Outcomes.from_arrays(y_true, [1] * 11 + [0] + [0] * 8)
    result = run_paired_test(baseline, candidate)
    assert result.fixed == 9
    assert result.broken == 1
    assert result.accuracy_change == 0.4
    assert result.p_value == pytest.approx(22 / 1024)
    assert result.macro_f1_change.low > 0
    assert run_paired_test(baseline, baseline).p_value == 1


def test_paired_test_discounts_single_audit_sample():
    baseline = Outcomes.from_arrays([1, 0], [0, 0], weights=[500, 1])
    candidate = Outcomes.from_arrays([1, 0], [1, 0], weights=[500, 1])
    assert run_paired_test(baseline, candidate).p_value > 0.3


def test_relative_change_interval_is_wide_for_single_audit_sample():
    before = np.array([True] * 64 + [False] * 20)
    after = np.array([True] * 65 + [False] * 19)
    weights = np.where(before, 1.0, 20.0)
    change = estimate_relative_change(before, after, weights, audited="before")
    assert change.value == pytest.approx(20 / 64)
    assert 0 < change.low < 0.05
    assert change.high > 1


def test_relative_change_is_none_for_empty_baseline():
    assert estimate_relative_change(np.zeros(3, bool), np.ones(3, bool), np.ones(3)) is None
