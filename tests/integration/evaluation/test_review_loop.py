"""From the review topic, through a spreadsheet, to `eval`."""

import pytest

from modsieve import Moderator, Post
from tests.support.review import read_csv_rows, write_csv_rows


def test_limited_export_keeps_recall_estimable(
    invoke_cli, invoke_eval, create_word_policy, kafka, topics, tmp_path
):
    policy = create_word_policy("live", "idiot", audit_rate=0.5)
    texts = ["you idiot"] * 400 + ["you clown"] * 600 + ["nice day"] * 600  # the recall is 40%
    posts = [Post(text, str(index), community="kids") for index, text in enumerate(texts)]
    verdicts = Moderator.load(policy).classify(posts)
    values = [
        verdict.with_text(text).to_json()
        for verdict, text in zip(verdicts, texts, strict=True)
        if verdict.needs_review
    ]
    kafka.send(topics.review_topic, values + values[:50])

    options = ["--bootstrap-servers", kafka.bootstrap, "--limit", 300]
    exported = invoke_cli("review", "export", f"topic:{topics.review_topic}", *options)
    rows = read_csv_rows(exported.stdout_bytes)
    assert len({row["post_id"] for row in rows}) == 300
    answered_rows = [row | {"label_abuse": "you" in row["text"]} for row in rows]
    queue_path = write_csv_rows(tmp_path / "queue.csv", answered_rows)
    decisions_path = tmp_path / "decisions.jsonl"
    assert invoke_cli("review", "import", queue_path, "--out", decisions_path).exit_code == 0

    result = invoke_eval(decisions_path, "--policy", policy, "--slice", "community")
    recall = result["labels"]["abuse"]["recall"]
    assert 0.2 < recall["low"] < 0.4 < recall["high"] < 0.65
    assert result["actions"]["review"] == pytest.approx(0.25, abs=0.03)
    assert [item["value"] for item in result["slices"]["community"]] == ["kids"]
