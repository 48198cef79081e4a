from dataclasses import astuple

import pytest

from modsieve.policy.schema import validate_policy
from modsieve.tools.evaluation.policy_diff import diff_policies

LABEL = {"meaning": "insults someone", "hypothesis": "this is an insult"}
BASELINE = validate_policy(
    {"name": "baseline", "judge": {"model": "judge"}, "labels": {"abuse": LABEL}}, "baseline"
)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"name": "renamed"}, []),
        ({"labels": {"abuse": {"threshold": 0.2}}}, [("labels.abuse.threshold", "0.5", "0.2")]),
        (
            {"communities": {"kids": {"labels": {"abuse": {"action": "block"}}}}},
            [("communities.kids.labels.abuse.action", None, "block")],
        ),
        (
            {"labels": {"spam": LABEL}},
            [("labels.spam", None, "meaning: insults someone; action: review; threshold: 0.5")],
        ),
    ],
)
def test_diff_lists_changed_settings(overrides, expected):
    differences = diff_policies(BASELINE, BASELINE.with_overrides(**overrides))
    assert list(map(astuple, differences)) == expected


def test_diff_compares_files_by_content(tmp_path):
    policies = []
    for name, content in [("original", "1"), ("copy", "1"), ("modified", "2")]:
        (tmp_path / name).write_text(content)
        policies.append(BASELINE.with_overrides(judge={"weights": tmp_path / name}))
    original, copy, modified = policies
    assert diff_policies(original, copy) == []
    assert [item.setting for item in diff_policies(original, modified)] == ["judge.weights"]


def test_diff_detects_refitted_calibration():
    policies = []
    for slope in (1, 2):
        calibration = {"screen": [(slope, 0)] * 3, "exits": [(0, 1)] * 3}
        policies.append(BASELINE.with_overrides(labels={"abuse": {"calibration": calibration}}))
    [difference] = diff_policies(*policies)
    assert difference.setting == "labels.abuse.calibration.screen"
    assert difference.after == "6 fitted values, changed"
