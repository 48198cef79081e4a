import asyncio
from dataclasses import replace

import httplib2
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from modsieve.pipeline import preprocessor
from modsieve.server.perspective_api import ATTRIBUTE_LABELS
from tests.support.http_server import run_server

PATH = "/v1alpha1/comments:analyze"
RUSSIAN_TEXT = "Сегодня хорошая погода, и мы пойдём гулять в парк вместе с детьми"


def build_request(text="hello", attributes=("TOXICITY",), **fields):
    requested_attributes = {name: {} for name in attributes}
    return {"comment": {"text": text}, "requestedAttributes": requested_attributes, **fields}


async def call_google_client(server, body, key="s3cret", method="analyze"):
    def execute_request():
        with discovery.build(
            "commentanalyzer",
            "v1alpha1",
            developerKey=key,
            discoveryServiceUrl=f"http://127.0.0.1:{server.server.port}/$discovery/rest?version=v1alpha1",
            static_discovery=False,
            http=httplib2.Http(proxy_info=None),
        ) as client:
            return getattr(client.comments(), method)(body=body).execute()

    return await asyncio.to_thread(execute_request)


async def test_google_client_gets_label_scores():
    async with run_server(api_key="s3cret") as server:
        request = build_request("RUDE", ATTRIBUTE_LABELS, clientToken="7", doNotStore="true")
        response = await call_google_client(server, request)
        posts = {"posts": [{"text": "RUDE"}]}
        (verdict,) = (await server.post("/v1/classify?key=s3cret", posts)).document["verdicts"]
    for attribute, names in ATTRIBUTE_LABELS.items():
        expected_score = max(verdict["labels"][name]["score"] for name in names)
        summary = response["attributeScores"][attribute]["summaryScore"]
        assert summary == {"value": expected_score, "type": "PROBABILITY"}
    assert response["languages"] == response["detectedLanguages"] == ["en"]
    assert response["clientToken"] == "7"


@pytest.mark.parametrize(
    ("body", "options", "status", "error_type"),
    [
        (build_request(), {"key": "wrong"}, 401, "UNAUTHORIZED"),
        (build_request(languages=["fr"]), {}, 400, "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE"),
        (build_request(), {"method": "suggestscore"}, 501, "UNIMPLEMENTED"),
    ],
)
async def test_google_client_parses_errors(body, options, status, error_type):
    async with run_server(api_key="s3cret") as server:
        with pytest.raises(HttpError) as raised:
            await call_google_client(server, body, **options)
    assert raised.value.status_code == status
    assert raised.value.error_details[0]["errorType"] == error_type


@pytest.mark.parametrize(
    ("body", "error_type"),
    [
        (build_request(""), "COMMENT_EMPTY"),
        (build_request("a secret" * 12_501), "COMMENT_TOO_LONG"),
        (build_request(attributes=()), "NO_REQUESTED_ATTRIBUTES"),
        (build_request(attributes=["FLIRTATION"]), "UNKNOWN_ATTRIBUTE"),
        (build_request(attributes=["a secret"]), "UNKNOWN_ATTRIBUTE"),
        (build_request(RUSSIAN_TEXT), "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE"),
        (build_request(RUSSIAN_TEXT, languages=["en"]), "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE"),
        (build_request(languages=["a secret"]), "INVALID_REQUEST"),
        (build_request(["a secret"]), "INVALID_REQUEST"),
        (build_request() | {"comment": {"text": "a secret", "type": "PDF"}}, "INVALID_REQUEST"),
        (build_request() | {"a secret": 1}, "INVALID_REQUEST"),
        (build_request(communityId="a", community_id="b"), "INVALID_REQUEST"),
        (
            build_request(requestedAttributes={"THREAT": {"scoreType": "RAW"}}),
            "UNSUPPORTED_SCORE_TYPE",
        ),
    ],
)
async def test_unsupported_request_gets_google_error(server, body, error_type):
    error = (await server.post(PATH, body)).document["error"]
    assert error["code"] == 400
    assert error["status"] == "INVALID_ARGUMENT"
    assert error["details"][0]["errorType"] == error_type
    assert "secret" not in str(error)


async def test_partial_check_is_an_error(server, monkeypatch):
    build_states = preprocessor.Preprocessor._build_states

    def build_incomplete_states(self, posts):
        return [replace(state, incomplete_reason="too long") for state in build_states(self, posts)]

    monkeypatch.setattr(preprocessor.Preprocessor, "_build_states", build_incomplete_states)
    error = (await server.post(PATH, build_request())).document["error"]
    assert error["details"][0]["errorType"] == "COMMENT_NOT_CHECKED"


async def test_model_failure_is_an_error(server):
    response = await server.post(PATH, build_request("SCREEN_POISON"))
    assert response.document["error"]["status"] == "INTERNAL"


@pytest.mark.parametrize(
    ("body", "expected_attributes"),
    [
        (build_request(attributes=["THREAT", "FLIRTATION", "HATE"]), ["THREAT", "HATE"]),
        (build_request(attributes=["FLIRTATION"]), []),
        (build_request(languages=["fr"]), []),
        (build_request(RUSSIAN_TEXT), []),
        (build_request(languages=["en-GB"], context=None), ["TOXICITY"]),
    ],
)
async def test_unsupported_attributes_are_dropped(server, body, expected_attributes):
    response = await server.post(PATH, body | {"drop_unsupported_attributes": True})
    assert list(response.document["attributeScores"]) == expected_attributes


async def test_score_threshold_omits_attribute(server):
    attributes = {name: {"scoreThreshold": 0.5} for name in ("IDENTITY_ATTACK", "THREAT")}
    response = await server.post(PATH, build_request("RUDE", requestedAttributes=attributes))
    assert list(response.document["attributeScores"]) == ["IDENTITY_ATTACK"]


async def test_default_span_counts_utf16_units(server):
    response = await server.post(PATH, build_request("😀 hello \ud800"))
    (span,) = response.document["attributeScores"]["TOXICITY"]["spanScores"]
    assert span["begin"] == 0
    assert span["end"] == 10
