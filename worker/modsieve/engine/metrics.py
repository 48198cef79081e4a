"""The metrics that every transport serves. No label takes its value from a post's text."""

from collections import Counter as ValueCounts
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from modsieve.engine.request import ModelStage
from modsieve.verdicts import ACTIONS, PolicyId, Verdict

_POST_COUNT_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)


class EngineMetrics:
    """A registry with the engine's, the policy's and the verdicts' metrics.

    Args:
        frontend_stage: The `stage` under which time outside the models is counted.
    """

    def __init__(self, frontend_stage: str = "screen") -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        stages = get_args(ModelStage)
        self.verdicts = self.add_counter("verdicts_total", "Verdicts published.", action=ACTIONS)
        self.reviews = self.add_counter("review_records_total", "Review records published.")
        self.judged = self.add_counter("judged_posts_total", "Posts that needed the judge.")
        self.flags = self.add_counter("flags_total", "Labels flagged.", label=())
        self.exits = self.add_counter(
            "exits_total", "Where labels were decided.", label=(), stage=(), layer=()
        )
        self.other_language = self.add_counter("other_language_total", "Posts not in English.")
        self.rechecks = self.add_counter(
            "rechecks_total", "Early exits that the judge checked.", label=(), result=()
        )
        self.batch_posts = self.add_histogram(
            "batch_posts", "Posts in a batch.", _POST_COUNT_BUCKETS, "stage"
        )
        self.busy_seconds = self.add_counter(
            "busy_seconds_total", "Time spent in each stage.", stage=stages
        )
        self.frontend_busy_seconds = self.busy_seconds.labels(frontend_stage)
        self.model_errors = self.add_counter(
            "model_errors_total", "Model calls that raised.", stage=stages
        )
        self.judge_queue = self.add_gauge("judge_queue_posts", "Posts waiting for the judge.")
        self.ready = self.add_gauge("ready", "1 when /readyz answers 200.")
        self.policy = self.add_gauge("policy_info", "The policy in use.", "name", "version")
        self.policy_reloads = self.add_counter(
            "policy_reloads_total", "Changes to the policy.", result=("loaded", "rejected")
        )
        self.policy_stale = self.add_gauge("policy_stale", "1 while the policy on disk is invalid.")

    def add_counter(self, name: str, description: str, **label_values: Sequence[str]) -> Counter:
        """Register a counter. Each keyword is a label name, with its known values if any."""
        counter = Counter(f"modsieve_{name}", description, label_values, registry=self.registry)
        if len(label_values) == 1:  # a series that starts at 0 lets `increase` see its first event
            for value in next(iter(label_values.values())):
                counter.labels(value)
        return counter

    def add_gauge(self, name: str, description: str, *label_names: str) -> Gauge:
        """Register a gauge."""
        return Gauge(f"modsieve_{name}", description, label_names, registry=self.registry)

    def add_histogram(
        self, name: str, description: str, buckets: Sequence[float], *label_names: str
    ) -> Histogram:
        """Register a histogram."""
        return Histogram(
            f"modsieve_{name}", description, label_names, registry=self.registry, buckets=buckets
        )

    def set_policy(self, policy: PolicyId) -> None:
        """Replace the `policy_info` series."""
        self.policy.clear()
        self.policy.labels(policy.name, policy.version).set(1)

    def count_verdicts(self, verdicts: Sequence[Verdict]) -> None:
        """Count delivered verdicts."""
        exits = [
            (name, label.stage, label.layer, label.flagged)
            for verdict in verdicts
            for name, label in verdict.labels.items()
        ]
        flag_counts: ValueCounts[str] = ValueCounts()
        for (name, stage, layer, is_flagged), count in ValueCounts(exits).items():
            self.exits.labels(name, stage, layer or "").inc(count)
            flag_counts[name] += count if is_flagged else 0
        for name, count in flag_counts.items():
            self.flags.labels(name).inc(count)
        increment_by_label(self.verdicts, [verdict.action for verdict in verdicts])
        self.reviews.inc(sum([verdict.needs_review for verdict in verdicts]))
        self.other_language.inc(sum([verdict.language is not None for verdict in verdicts]))


def increment_by_label(counter: Counter, label_values: Iterable[Any]) -> None:
    """Increment once for each distinct value, because a call for each post is too slow."""
    for value, count in ValueCounts(label_values).items():
        counter.labels(value).inc(count)
