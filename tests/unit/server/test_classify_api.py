import asyncio
import gzip
import io
import json
import zlib

import jsonschema
import pytest

from modsieve.server.config import MAX_BODY_BYTES
from tests.support.http_server import run_server
from tests.support.logs import capture_logs

PATH = "/v1/classify"
BODY = b'{"posts": [{"text": "hello"}]}'


def get_actions(response):
    return [verdict["action"] for verdict in response.document["verdicts"]]


async def test_verdicts_keep_request_order(server):
    posts = [
        {"text": "UNCERTAIN", "id": 42},
        {"text": "RUDE", "community": "kids"},
        {"text": "\ud800"},
    ]
    verdicts = (await server.post(PATH, {"posts": posts})).document["verdicts"]
    assert [verdict["post_id"] for verdict in verdicts] == ["42", "1", "2"]
    assert [verdict["labels"]["hate"]["stage"] for verdict in verdicts[:2]] == ["judge", "screen"]
    assert verdicts[1]["community"] == "kids"
    assert server.get_metric("judged_posts_total") == 1


async def test_empty_request_has_no_verdicts(server):
    assert (await server.classify()).document == {"verdicts": []}


async def test_timeout_requires_review(server):
    server.models.judge_may_finish.clear()
    response = await server.classify("UNCERTAIN", "hello", timeout_ms=10)
    assert get_actions(response) == ["review", "allow"]
    assert "timed out" in response.document["verdicts"][0]["notes"][0]


async def test_timeout_applies_to_one_request(server):
    blocked_task = await server.start_blocked_request()
    await server.classify("UNCERTAIN", timeout_ms=0)
    server.models.judge_may_finish.set()
    assert (await blocked_task).document["verdicts"][0]["notes"] == []


@pytest.mark.parametrize("text", ["SCREEN_POISON", "UNCERTAIN JUDGE_POISON"])
async def test_model_failure_fails_one_request(server, text):
    failed, other = await asyncio.gather(server.classify("hi", text), server.classify("hello"))
    assert failed.status == 500
    assert failed.document["error"]["code"] == "model_failed"
    assert failed.document["error"]["message"].startswith("posts[1]")
    assert "POISON" not in json.dumps(failed.document)
    assert get_actions(other) == ["allow"]


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, "not_json"),
        (b'{"posts": [{"text": "a secret', 400, "not_json"),
        (b'{"posts": [{"text": "a secret\xff"}]}', 400, "not_json"),
        (b'"a secret"', 400, "not_an_object"),
        (b"[" * 100_000, 400, "too_deep"),
        (b'{"posts": "a secret"}', 400, "invalid_request"),
        (b'{"posts": [], "a secret": 1}', 400, "invalid_request"),
        (b'{"posts": [], "timeout_ms": -1}', 400, "invalid_request"),
        (b'{"posts": [], "timeout_ms": NaN}', 400, "invalid_request"),
        (b'{"posts": [], "timeout_ms": true}', 400, "invalid_request"),
        (b'{"posts": ["a secret"]}', 400, "not_an_object"),
        (b'{"posts": [{"body": "a secret"}]}', 400, "missing_text"),
        (b'{"posts": [{"text": 1}]}', 400, "text_not_a_string"),
        (b'{"posts": [{"text": "a secret", "community": []}]}', 400, "bad_community"),
        (b'{"posts": [{"text": "a secret", "text": "hi"}]}', 400, "duplicate_key"),
        (b'{"posts": [{"text": "a secret"}], "posts": []}', 400, "duplicate_key"),
        (b'{"posts": [{"text": "%s"}]}' % (b"a secret" * 12_501), 413, "text_too_long"),
        (json.dumps({"posts": [{"text": "a secret"}] * 1001}).encode(), 413, "too_many_posts"),
        (b'{"posts": [{"text": "a", "meta": [%s0]}]}' % (b"0," * 100_000), 413, "body_too_large"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "body_too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_invalid_request_is_rejected(server, body, status, code):
    response = await server.post(PATH, data=io.BytesIO(body))
    assert response.status == status
    assert response.document["error"]["code"] == code
    assert "secret" not in response.document["error"]["message"]


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("gzip", gzip.compress(BODY), 200),
        ("deflate", zlib.compress(BODY), 200),
        ("gzip", gzip.compress(BODY + b" " * MAX_BODY_BYTES), 413),
        ("gzip", gzip.compress(BODY)[:-4], 400),
        ("gzip", gzip.compress(BODY) * 2, 400),
        ("gzip", BODY, 400),
        ("br", BODY, 415),
    ],
    ids=["gzip", "deflate", "oversized", "truncated", "concatenated", "plain", "brotli"],
)
async def test_content_encoding(server, encoding, body, status):
    response = await server.post(PATH, data=body, headers={"Content-Encoding": encoding})
    assert response.status == status


async def test_chunked_body_is_limited(server):
    async def generate_chunks():
        for _ in range(3):
            yield b" " * (MAX_BODY_BYTES // 2)

    assert (await server.post(PATH, data=generate_chunks())).status == 413


async def test_wrong_method_and_route_return_json(server):
    async with server.session.get(PATH) as response:
        assert response.status == 405
        assert response.headers["Allow"] == "POST"
    assert (await server.post("/classify")).document["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 401),
        ({"headers": {"Authorization": "Bearer s3cre"}}, 401),
        ({"headers": {"Authorization": "Basic s3cret"}}, 401),
        ({"params": {"key": "é"}}, 401),
        ({"headers": {"Authorization": "bearer s3cret"}}, 200),
        ({"headers": {"X-Goog-Api-Key": "s3cret"}}, 200),
        ({"params": {"key": "s3cret"}}, 200),
    ],
)
async def test_api_key(options, status, caplog):
    caplog.set_level("DEBUG", "aiohttp")
    with capture_logs() as events:
        async with run_server(api_key="s3cret") as server:
            assert (await server.post(PATH, data=BODY, **options)).status == status
    assert "s3cre" not in str(events) + caplog.text


async def test_probes_need_no_api_key():
    async with run_server(api_key="s3cret") as server:
        for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/$discovery/rest"):
            async with server.session.get(path) as response:
                assert response.status == 200


async def test_openapi_describes_real_messages(server):
    async with server.session.get("/openapi.json") as response:
        description = await response.json()

    def validate_content(document, message):
        schema = message["content"]["application/json"]["schema"]
        validator = jsonschema.Draft202012Validator(
            schema | {"components": description["components"]}
        )
        validator.validate(document)

    requests = {
        PATH: {"posts": [{"text": "RUDE", "id": "1", "community": "kids"}], "timeout_ms": 300},
        "/v1alpha1/comments:analyze": {
            "comment": {"text": "RUDE"},
            "requestedAttributes": {"TOXICITY": {}},
        },
    }
    for path, request in requests.items():
        operation = description["paths"][path]["post"]
        validate_content(request, operation["requestBody"])
        validate_content((await server.post(path, request)).document, operation["responses"]["200"])
        validate_content((await server.post(path, {})).document, operation["responses"]["400"])
