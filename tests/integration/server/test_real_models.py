import asyncio

import pytest

from modsieve import Moderator
from modsieve.engine.policy_watcher import PolicyWatcher
from tests.support.http_server import run_server

ANALYZE_PATH = "/v1alpha1/comments:analyze"
POLICY = 'extend = "fast"\n[communities.kids.labels.profane]\naction = "block"\n'


@pytest.fixture
def policy_path(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY)
    return path


@pytest.fixture
async def server(policy_path):
    async with run_server(PolicyWatcher(str(policy_path), "cpu")) as running_server:
        yield running_server


async def test_verdicts_match_python_interface(server, policy_path):
    posts = [
        {"text": "thanks, see you tomorrow", "id": "a", "meta": {"thread": 7}},
        {"text": "you are a stupid idiot"},
        {"text": "this is fucking great"},
        {"text": "this is fucking great", "community": "kids"},
    ]
    verdicts = (await server.post("/v1/classify", {"posts": posts})).document["verdicts"]
    expected_verdicts = Moderator.load(policy_path, device="cpu").classify(posts)
    assert verdicts == [verdict.to_dict() for verdict in expected_verdicts]
    assert verdicts[2]["action"] != "block"
    assert verdicts[3]["action"] == "block"


async def test_spans_point_into_html_in_utf16_units(server):
    text = "<p>😀😀 well, you are an <b>idiot</b></p>"
    request = {
        "comment": {"text": text, "type": "HTML"},
        "requestedAttributes": {"INSULT": {}},
        "spanAnnotations": True,
    }
    scores = (await server.post(ANALYZE_PATH, request)).document["attributeScores"]["INSULT"]
    encoded_text = text.encode("utf-16-le")
    quotes = [
        encoded_text[2 * span["begin"] : 2 * span["end"]].decode("utf-16-le")
        for span in scores["spanScores"]
    ]
    assert "idiot" in quotes


async def test_community_id_selects_overrides(server):
    request = {"comment": {"text": "fucking great"}, "requestedAttributes": {"PROFANITY": {}}}
    await asyncio.gather(
        server.post(ANALYZE_PATH, request | {"communityId": "kids"}),
        server.post(ANALYZE_PATH, request | {"communityId": "adults"}),
    )
    assert server.get_metric("verdicts_total", action="block") == 1
