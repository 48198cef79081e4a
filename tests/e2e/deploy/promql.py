"""The PromQL in the dashboard, the alerts and the autoscaler."""

import json

import promql_parser
import yaml

from tests.support.paths import ROOT


def read_alert_groups():
    alerts = yaml.safe_load((ROOT / "k8s/components/monitoring/alerts.yaml").read_text())
    return alerts["spec"]["groups"]


def list_queries():
    queries = []
    dashboard = json.loads((ROOT / "docker/grafana/dashboard.json").read_text())
    for panel in dashboard["panels"]:
        queries += [target["expr"].replace("$__rate_interval", "1m") for target in panel["targets"]]
    for group in read_alert_groups():
        queries += [rule["expr"] for rule in group["rules"]]
    component_path = ROOT / "k8s/components/keda-throughput/kustomization.yaml"
    [patch] = yaml.safe_load(component_path.read_text())["patches"]
    [operation] = yaml.safe_load(patch["patch"])
    queries.append(operation["value"]["metadata"]["query"])
    return queries


def list_selectors(query):
    """Return `(metric name, label names)` for each selector: the labels it filters or groups by."""
    return list(_iter_selectors(promql_parser.parse(query), set()))


def _iter_selectors(node, grouping_labels):
    if isinstance(node, promql_parser.AggregateExpr):
        grouping_labels = set(node.modifier.labels) if node.modifier else set()
    if isinstance(node, promql_parser.VectorSelector):
        yield node.name, grouping_labels | {matcher.name for matcher in node.matchers.matchers}
    children = [getattr(node, name, None) for name in ("expr", "lhs", "rhs", "vector_selector")]
    children += getattr(node, "args", ())
    for child in filter(None, children):
        yield from _iter_selectors(child, grouping_labels)
