"""Simulations that check the intervals. They are too slow for the unit tier."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from modsieve.tools.metrics import (
    Outcomes,
    compute_classification_metrics,
    compute_ranking_metrics,
    estimate_relative_change,
)
from tests.support.simulated_outcomes import simulate_outcomes


def test_ranking_intervals_match_row_bootstrap():
    outcomes = simulate_outcomes(400, 0, weights=np.resize([1, 1, 5], 400))
    result = compute_ranking_metrics(outcomes)
    resamples = np.random.default_rng(1).integers(400, size=(200, 400))
    for estimate, metric in [
        (result.auroc, metrics.roc_auc_score),
        (result.pr_auc, metrics.average_precision_score),
        (result.brier, metrics.brier_score_loss),
    ]:
        replicates = [
            metric(
                outcomes.y_true[rows], outcomes.scores[rows], sample_weight=outcomes.weights[rows]
            )
            for rows in resamples
        ]
        low, high = np.quantile(replicates, (0.025, 0.975))
        assert estimate.low == pytest.approx(low, abs=(high - low) / 5)
        assert estimate.high == pytest.approx(high, abs=(high - low) / 5)


def test_recall_interval_coverage_with_audit_samples():
    traffic = simulate_outcomes(4000, 0)
    true_recall = compute_classification_metrics(traffic).recall.value
    is_covered = []
    for seed in range(60):
        is_reviewed = traffic.y_pred | (np.random.default_rng(seed).random(4000) < 0.02)
        weights = np.where(traffic.y_pred, 1, 50)[is_reviewed]
        sample = Outcomes.from_arrays(
            traffic.y_true[is_reviewed], traffic.y_pred[is_reviewed], None, weights
        )
        recall = compute_classification_metrics(sample).recall
        is_covered.append(recall.low <= true_recall <= recall.high)
        assert recall.high - recall.low < 0.4
    assert sum(is_covered) >= 54


@pytest.mark.parametrize("audit_rate", [0.01, 0.1, 1])
@pytest.mark.parametrize("threshold", [0.45, 0.3, 0.6])
def test_relative_change_interval_coverage(audit_rate, threshold):
    generator = np.random.default_rng(0)
    true_change = stats.beta.sf(threshold, 0.4, 2) / stats.beta.sf(0.5, 0.4, 2) - 1
    is_covered = []
    for _ in range(100):
        scores = generator.beta(0.4, 2, 2000)
        scores = scores[(scores >= 0.5) | (generator.random(2000) < audit_rate)]
        weights = np.where(scores >= 0.5, 1, 1 / audit_rate)
        change = estimate_relative_change(scores >= 0.5, scores >= threshold, weights, "before")
        is_covered.append(change.low <= true_change <= change.high)
    assert sum(is_covered) >= 89
