"""One set of metrics for several processes."""

from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.multiprocess import merge_metrics


def test_counters_add_and_broker_status_takes_the_minimum():
    first = WorkerMetrics()
    second = WorkerMetrics()
    first.records.labels("verdict").inc(2)
    second.records.labels("verdict").inc(3)
    first.broker_up.set(1)
    families = merge_metrics([first.registry.collect(), second.registry.collect()])
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["modsieve_records_total", "verdict"] == 5
    assert values[("modsieve_broker_up",)] == 0
