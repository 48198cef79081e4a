"""Evaluates the alert rules with promtool, on series with one sample per minute."""

import shutil

import pytest
import yaml

from tests.e2e.deploy.promql import read_alert_groups
from tests.e2e.deploy.tools import run_command

pytestmark = pytest.mark.skipif(
    not shutil.which("promtool"), reason="needs promtool: apt-get install prometheus"
)

FILTERED = 'modsieve_records_total{outcome="filtered"}'
VERDICTS = 'modsieve_records_total{outcome="verdict"}'
ID_MATCHES = 'modsieve_field_matches_total{field="id"}'
TEXT_MATCHES = 'modsieve_field_matches_total{field="text"}'
NO_OFFSET = 'modsieve_offset_resets_total{reason="no_offset"}'
UNCOMMITTED = 'modsieve_uncommitted_transaction_records{topic="posts",partition="0"}'
WORKER_READY = 'modsieve_ready{app_kubernetes_io_component="worker"}'
SERVER_READY = 'modsieve_ready{app_kubernetes_io_component="server"}'

# promtool's notation: `a+bxn` is n + 1 samples that start at a and increase by b; `_` is no sample.
ZERO = "0+0x90"
ONE = "1+0x90"
INCREASING = "0+600x90"
HEALTHY_SERIES = {
    WORKER_READY: ONE,
    FILTERED: INCREASING,
    VERDICTS: INCREASING,
    ID_MATCHES: INCREASING,
    TEXT_MATCHES: INCREASING,
    NO_OFFSET: ZERO,
    UNCOMMITTED: ZERO,
}
IDLE_SERIES = {FILTERED: ZERO, VERDICTS: ZERO, ID_MATCHES: ZERO, TEXT_MATCHES: ZERO}

SCENARIOS = {
    "healthy": ({}, None),
    "idle": (IDLE_SERIES, None),
    "all_filtered": (IDLE_SERIES | {FILTERED: INCREASING}, "ModsieveAllRecordsFiltered"),
    "field_never_matches": ({ID_MATCHES: ZERO}, "ModsieveFieldNeverMatches"),
    "field_stops_matching": ({ID_MATCHES: "0+600x5 3000+0x84"}, "ModsieveFieldNeverMatches"),
    "reset_while_running": ({NO_OFFSET: "0+0x70 1+0x19"}, "ModsieveStartedWithoutOffset"),
    "reset_before_first_scrape": ({NO_OFFSET: "_x70 4+0x20"}, "ModsieveStartedWithoutOffset"),
    "reset_over_an_hour_ago": ({NO_OFFSET: ONE}, None),
    "stuck_transaction": ({UNCOMMITTED: "0+0x60 5+20x29"}, "ModsieveTransactionStuck"),
    "stuck_transaction_idle_topic": ({UNCOMMITTED: "0+0x60 5+0x29"}, "ModsieveTransactionStuck"),
    "committing_transactions": ({UNCOMMITTED: "30 50 20 " * 30 + "40"}, None),
    "worker_not_ready": ({WORKER_READY: "1+0x60 0+0x29", SERVER_READY: ONE}, "ModsieveDown"),
    "worker_deleted": ({WORKER_READY: "1+0x60 stale", SERVER_READY: ONE}, "ModsieveDown"),
    "never_scraped": ({WORKER_READY: "_x90"}, "ModsieveDown"),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_only_the_expected_alert_fires(scenario, tmp_path):
    overrides, expected_alert = SCENARIOS[scenario]
    expected_samples = []
    if expected_alert:
        expected_samples.append({"labels": f'{{alertname="{expected_alert}"}}', "value": 1})
    input_series = [
        {"series": series, "values": values}
        for series, values in (HEALTHY_SERIES | overrides).items()
    ]
    assertion = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "90m",
        "exp_samples": expected_samples,
    }
    test = {"interval": "1m", "input_series": input_series, "promql_expr_test": [assertion]}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": read_alert_groups()}))
    test_file = {"rule_files": ["rules.yaml"], "tests": [test]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test_file))
    assert "SUCCESS" in run_command("promtool", "test", "rules", "test.yaml", cwd=tmp_path)
