import pytest

from tests.support.fault_audit import RecordId, audit_outputs, measure_longest_pause


def build_output(offset, action="allow", verdict_id=None, generation=0):
    return {
        "source": {"topic": "posts", "partition": 0, "offset": offset},
        "id": verdict_id or offset,
        "post_id": "post",
        "action": action,
        "labels": {},
        "meta": {"generation": generation},
    }


ALLOWED = build_output(0)
FLAGGED = build_output(1, "review")
INVALID = build_output(2)
EXPECTED_ACTIONS = {
    RecordId("posts", 0, 0, offset): action
    for offset, action in enumerate(["allow", "review", None])
}


def test_audit_accepts_repeats():
    result = audit_outputs(EXPECTED_ACTIONS, [ALLOWED, FLAGGED, ALLOWED], [FLAGGED], [INVALID])
    assert result.is_clean
    assert result.repeats == 1


@pytest.mark.parametrize(
    ("verdicts", "reviews", "dead_letters", "violation"),
    [
        ([FLAGGED], [FLAGGED], [INVALID], "lost"),
        ([ALLOWED, FLAGGED], [], [INVALID], "lost"),
        ([ALLOWED, FLAGGED], [FLAGGED], [], "lost"),
        ([build_output(0, generation=1), FLAGGED], [FLAGGED], [INVALID], "lost"),
        ([ALLOWED, FLAGGED, build_output(0, verdict_id="x")], [FLAGGED], [INVALID], "changed_ids"),
        ([ALLOWED, build_output(1)], [FLAGGED], [INVALID], "wrong_actions"),
        ([ALLOWED, FLAGGED, build_output(9)], [FLAGGED], [INVALID], "unexpected"),
        ([FLAGGED, ALLOWED], [FLAGGED], [INVALID], "out_of_order"),
    ],
)
def test_audit_detects_violation(verdicts, reviews, dead_letters, violation):
    result = audit_outputs(EXPECTED_ACTIONS, verdicts, reviews, dead_letters)
    assert getattr(result, violation) == 1
    assert not result.is_clean


@pytest.mark.parametrize(
    ("start_time", "end_time", "expected_pause"), [(0, 1, 1), (3, 4, 7), (9, 11, 2), (9, 30, 19)]
)
def test_longest_pause_is_per_partition(start_time, end_time, expected_pause):
    timestamps = {0: list(range(12)), 1: [0, 1, 2, 9, 11]}
    assert measure_longest_pause(timestamps, start_time, end_time) == expected_pause
