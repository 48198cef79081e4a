"""Sends a random sample of early exits to the idle judge. Disagreement indicates drift."""

import numpy as np

from modsieve.engine.metrics import EngineMetrics
from modsieve.pipeline.model_io import JudgeOutput
from modsieve.pipeline.pipeline import Pipeline
from modsieve.pipeline.post_batch import SCREEN_STAGE, PostBatch
from modsieve.pipeline.postprocessor import find_max_rows


class DriftMonitor:
    """Rechecks never change a verdict: they only update `modsieve_rechecks_total`."""

    def __init__(self, sample_rate: float, metrics: EngineMetrics) -> None:
        self._sample_rate = sample_rate
        self._metrics = metrics
        self._random = np.random.default_rng()

    def sample_posts(self, pipeline: Pipeline, batch: PostBatch, max_count: int) -> list[PostBatch]:
        """Return single-post copies in which each judged label's highest window is pending."""
        if not (self._sample_rate and pipeline.labels.is_judged.any()):
            return []
        sampled_indices = np.flatnonzero(self._random.random(len(batch)) < self._sample_rate)
        samples = []
        for index in sampled_indices[:max_count].tolist():
            sample = batch.select([index])
            cells = (find_max_rows(sample)[0], np.arange(len(pipeline.labels.names)))
            is_early_exit = (
                sample.scores.stage[cells] == SCREEN_STAGE
            ) & pipeline.labels.is_screened
            sample.scores.is_pending[cells] = is_early_exit & pipeline.labels.is_judged
            if sample.scores.is_pending.any():
                samples.append(sample)
        return samples

    def record_result(self, pipeline: Pipeline, sample: PostBatch, output: JudgeOutput) -> None:
        """Count, for each rechecked label, whether the judge agrees with the screen."""
        scores = sample.scores
        cells = np.nonzero(scores.is_pending)
        thresholds = pipeline.labels.threshold_log_odds[scores.community_indices][cells]
        screen_flags = scores.log_odds[cells] >= thresholds
        pipeline.router.apply_judge_output(sample, output)
        judge_flags = scores.log_odds[cells] >= thresholds
        for column, agrees in zip(cells[1], (screen_flags == judge_flags).tolist(), strict=True):
            name = pipeline.labels.names[column]
            self._metrics.rechecks.labels(name, "agree").inc(1 if agrees else 0)
            self._metrics.rechecks.labels(name, "disagree").inc(0 if agrees else 1)
