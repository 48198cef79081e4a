"""Runs the blocks of docs/rollout.md in order, with a simulated producer and moderators."""

import json
import random
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from modsieve import Moderator
from modsieve.policy import load_policy
from tests.support.kafka_client import wait_until
from tests.support.paths import ROOT
from tests.support.review import read_csv_rows, write_csv_rows

PAGE = (ROOT / "docs" / "rollout.md").read_text()
CODE_BLOCK = re.compile(r"```(toml|bash)\n(.*?)```", re.DOTALL)
KAFKA_NAME = re.compile(r"(-topic |topic:|--group-id )([a-z-]+)")
ABUSIVE = ("you are a stupid idiot", "shut up you pathetic moron", "you worthless piece of trash")
BENIGN = ("the bus was late", "thanks for the recipe", "see you at the match")
SUFFIXES = ("today", "again", "honestly", "mate", "by the way", "lol", "Sam", "as usual")
POST_COUNT = 400


def generate_posts(count, seed):
    """Half of the posts are abusive, and the old classifier flags three quarters of those."""
    choose = random.Random(seed).choice
    for index in range(count):
        is_abusive = index % 2 == 1
        is_flagged = is_abusive and index % 8 != 1
        old_scores = {"identity_attack": 0.01, "insult": 0.9 if is_flagged else 0.1}
        prefix = choose(ABUSIVE if is_abusive else BENIGN)
        text = f"{prefix} {choose(SUFFIXES)} {choose(SUFFIXES)} {index}"
        yield {"id": str(index), "text": text, "meta": {"old": old_scores}}


def get_abuse_label(text):
    return int(text.startswith(ABUSIVE))


def answer_queue(path):
    rows = read_csv_rows(path.read_bytes())
    write_csv_rows(path, [row | {"label_abuse": get_abuse_label(row["text"])} for row in rows])


def run_worker(arguments, while_running):
    with subprocess.Popen([sys.executable, "-m", "modsieve", *arguments]) as worker:
        try:
            while_running()
        finally:
            worker.terminate()
    assert worker.returncode == 0


@pytest.mark.parametrize("policy_name", ["default", "fast"])
def test_strict_policy_lowers_threshold(policy_name):
    [block] = [code for _, code in CODE_BLOCK.findall(PAGE) if code.startswith("# strict.toml")]
    threshold = tomllib.loads(block)["labels"]["abuse"]["threshold"]
    assert threshold < load_policy(policy_name).labels["abuse"].threshold


def test_walkthrough(invoke_cli, kafka, topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODSIEVE_BOOTSTRAP_SERVERS", kafka.bootstrap)
    page = PAGE.replace('extend = "default"', 'extend = "fast"')
    page = page.replace("audit_rate = 0.02", "audit_rate = 0.5")  # there are few posts
    names = {name: f"{topics.group_id}.{name}" for _, name in KAFKA_NAME.findall(page)}
    kafka.create_topics(*names.values())
    posts = list(generate_posts(POST_COUNT, seed=0))
    kafka.send(names["posts"], posts)
    with Path("held-out.jsonl").open("w") as file:
        for post in generate_posts(40, seed=1):
            print(
                json.dumps(post | {"labels": {"abuse": get_abuse_label(post["text"])}}), file=file
            )

    def wait_for_shadow_worker():
        group = replace(topics, group_id=names["shadow"], input_topic=names["posts"])
        kafka.wait_for_commit(group, timeout=200)

    def send_post_and_read_verdicts():
        kafka.send(names["posts"], posts[1:2])
        return kafka.read(names["verdicts"])

    def wait_for_production_worker():
        verdicts = wait_until(send_post_and_read_verdicts, timeout=200, poll_interval=0.5)
        assert verdicts[0]["policy"]["name"] == "tuned"

    worker_callbacks = iter([wait_for_shadow_worker, wait_for_production_worker])
    evaluations = []
    for language, code in CODE_BLOCK.findall(page):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
            continue
        script = KAFKA_NAME.sub(lambda match: match[1] + names[match[2]], code).replace("\\\n", "")
        for _, *arguments in map(shlex.split, script.splitlines()):
            if arguments[0] == "run":
                run_worker(arguments, next(worker_callbacks))
                continue
            result = invoke_cli(*arguments)
            assert result.exit_code == 0, result.stderr
            if arguments[0] == "eval":
                evaluations.append(json.loads(result.stdout))
            elif arguments[:2] == ["review", "export"]:
                answer_queue(Path("queue.csv"))

    disagreements, quality, strict, strict_replay, _ = evaluations
    assert disagreements["comparison"]["actions_before"]["review"] == 3 / 8
    assert quality["labels"]["abuse"]["recall"]["value"] > 0.6
    settings = [item["setting"] for item in strict["comparison"]["policy_differences"]]
    assert settings == ["labels.abuse.threshold", "communities.kids.labels.profane.action"]
    assert strict_replay["comparison"]["posts"] == POST_COUNT
    assert "review to allow" not in strict_replay["comparison"]["moves"]
    verdicts = Moderator.load("tuned").classify([post["text"] for post in posts])
    assert 0.3 < sum(verdict.labels["abuse"].flagged for verdict in verdicts) / POST_COUNT < 0.4
