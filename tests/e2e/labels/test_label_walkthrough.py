"""Runs the shell commands of docs/labels.md as written."""

import json
import re
import shlex

from tests.support.kafka_worker import WorkerProcess
from tests.support.paths import ROOT

TEXTS = {
    "spoiler": "In the last episode the king is murdered by his own daughter",
    "negative": "Lovely weather for a bike ride today",
}


def test_documented_commands_serve_new_label(invoke_cli, kafka, topics, tmp_path, monkeypatch):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "labels.md").read_text(), re.DOTALL)
    *setup_commands, run_command = (shlex.split(line)[1:] for line in "".join(blocks).splitlines())
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)
    results = [invoke_cli(*arguments) for arguments in setup_commands]
    assert [result.exit_code for result in results] == [0] * 4
    sentence_report, verdict, examples_report = (
        json.loads(result.stdout) for result in results[1:]
    )
    assert verdict["labels"]["spoilers"]["flagged"]
    assert examples_report["judged"] < 0.25 < sentence_report["judged"]
    assert examples_report["quality"]["macro_f1"]["value"] > 0.85

    kafka.send(topics.input_topic, [{"id": key, "text": text} for key, text in TEXTS.items()])
    program = ("-m", "modsieve", *run_command[:-1], tmp_path / run_command[-1])
    with WorkerProcess(topics, program) as worker:
        worker.wait_ready()
        verdicts = kafka.read(topics.output_topic, at_least=2)
        (review_item,) = kafka.read(topics.review_topic, at_least=1)
    labels = {verdict["post_id"]: verdict["labels"]["spoilers"] for verdict in verdicts}
    assert not labels["negative"]["flagged"]
    assert labels["negative"]["stage"] == "screen"
    assert labels["spoiler"]["flagged"]
    assert review_item["text"] == TEXTS["spoiler"]
