from prometheus_client.metrics import MetricWrapperBase

from modsieve.stream.metrics import WorkerMetrics
from tests.e2e.deploy.promql import list_queries, list_selectors

TARGET_LABELS = {"job", "instance", "namespace", "app_kubernetes_io_component"}


def get_labels_by_metric():
    """Return the label names of every series, including those that appear only after an event."""
    metrics = WorkerMetrics()
    metrics.export_field_matches({"id": 0})
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase) and metric._is_parent():
            metric.labels(*metric._labelnames)
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    return {sample.name: set(sample.labels) | TARGET_LABELS for sample in samples}


def test_queries_use_existing_metrics_and_labels():
    labels_by_metric = get_labels_by_metric()
    for query in list_queries():
        selectors = list_selectors(query)
        assert selectors, query
        for metric_name, label_names in selectors:
            assert label_names <= labels_by_metric[metric_name], query
