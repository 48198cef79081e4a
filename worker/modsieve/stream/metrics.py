"""The Kafka worker's metrics."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from modsieve.engine.metrics import EngineMetrics, increment_by_label
from modsieve.stream.offset_tracker import InFlightRecord, Outcome

ResetReason = Literal["no_offset", "topic_recreated", "out_of_range"]

_LATENCY_BUCKETS = (
    0.005,
    0.01,
    0.02,
    0.03,
    0.05,
    0.1,
    0.15,
    0.25,
    0.5,
    1,
    2.5,
    5,
    15,
    60,
    300,
    1800,
)


@dataclass(eq=False)
class _FieldMatchCollector(Collector):
    """Reads the deserializer's counts at scrape time, so a record costs no metric update."""

    counts: Mapping[str, int]

    def collect(self) -> Iterable[Metric]:
        family = CounterMetricFamily(
            "modsieve_field_matches_total",
            "Records that had a value at a configured path.",
            labels=["field"],
        )
        for path, count in self.counts.items():
            family.add_metric([path], count)
        yield family


class WorkerMetrics(EngineMetrics):
    """Adds the consumer's and the producer's metrics to the engine's."""

    def __init__(self, frontend_stage: str = "screen") -> None:
        super().__init__(frontend_stage)
        self.records = self.add_counter(
            "records_total", "Input records finished and acknowledged.", outcome=get_args(Outcome)
        )
        self.dead_letters = self.add_counter(
            "dead_letters_total", "Dead letters published.", code=()
        )
        self.latency = self.add_histogram(
            "latency_seconds",
            "From the record's timestamp to the verdict's acknowledgement; path: early or judged.",
            _LATENCY_BUCKETS,
            "path",
        )
        self.lag = self.add_gauge("lag_records", "Offsets not yet finished.", "topic", "partition")
        self.uncommitted_transaction_records = self.add_gauge(
            "uncommitted_transaction_records",
            "The high watermark minus the last stable offset.",
            "topic",
            "partition",
        )
        self.offset_resets = self.add_counter(
            "offset_resets_total",
            "Partitions that did not continue from a committed offset.",
            reason=get_args(ResetReason),
        )
        self._field_matches = _FieldMatchCollector({})
        self.registry.register(self._field_matches)
        self.partitions = self.add_gauge("assigned_partitions", "Partitions of this worker.")
        self.pending = self.add_gauge("pending_records", "Records consumed and not acknowledged.")
        self.broker_up = self.add_gauge("broker_up", "1 while Kafka responds.")
        self.rebalances = self.add_counter("rebalances_total", "Assignments received.")
        self.commit_failures = self.add_counter(
            "commit_failures_total", "Commits that were refused."
        )
        self.expired = self.add_counter("expired_records_total", "Offsets deleted while unread.")

    def export_field_matches(self, counts: Mapping[str, int]) -> None:
        """Serve `counts`, whose values may change but whose keys are fixed, as a counter."""
        self._field_matches.counts = counts

    def count_finished_records(self, items: Sequence[InFlightRecord]) -> None:
        """Count records whose output is acknowledged."""
        increment_by_label(self.records, [item.outcome for item in items])
        increment_by_label(self.dead_letters, [item.error.code for item in items if item.error])
        self.count_verdicts([item.verdict for item in items if item.verdict])
        self.judged.inc(sum([item.was_judged for item in items]))
        now = time.time()
        early_latency = self.latency.labels("early")
        judged_latency = self.latency.labels("judged")
        for item in items:
            timestamp = item.timestamp
            if item.verdict and timestamp:
                histogram = judged_latency if item.was_judged else early_latency
                histogram.observe(max(0, now - timestamp / 1000))
