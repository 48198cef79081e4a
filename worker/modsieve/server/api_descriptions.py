"""Machine-readable descriptions of the routes: OpenAPI, and Google's discovery document."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from modsieve.posts import MAX_TEXT_CHARS, PostRecord
from modsieve.server.classify_api import CLASSIFY_PATH
from modsieve.server.config import MAX_POSTS_PER_REQUEST, MAX_TIMEOUT_MS
from modsieve.server.perspective_api import (
    ANALYZE_PATH,
    API_VERSION,
    SUGGEST_SCORE_PATH,
    AnalyzeCommentRequest,
)
from modsieve.verdicts import Verdict

OPENAPI_PATH = "/openapi.json"

_Schema = dict[str, Any]

_REFERENCE_TEMPLATE = "#/components/schemas/{model}"
_STRING = {"type": "string"}
_INTEGER = {"type": "integer"}
_ERROR_DESCRIPTIONS = {
    400: "The request is invalid or unsupported.",
    401: "The API key is missing or wrong.",
    408: "The body did not arrive in time.",
    413: "The request exceeds a size limit.",
    415: "The Content-Encoding is not gzip or deflate.",
    429: "The server is full. Retry after the seconds in Retry-After.",
    500: "A model failed on a post. No post of the request has a verdict.",
    503: "The server is loading or stopping. Retry after the seconds in Retry-After.",
}
_PROBE_SUMMARIES = {
    "/healthz": "Liveness probe",
    "/readyz": "Readiness probe: 503 while loading or draining",
    "/metrics": "Prometheus metrics",
}


@cache
def build_openapi_document(requires_api_key: bool) -> _Schema:
    """Return the OpenAPI 3.1 description. The result is cached: do not modify it."""
    security: list[_Schema] = [{"bearer": []}, {"key": []}] if requires_api_key else []
    classify_operation = _describe_operation(
        "classify", "Classify posts", "ClassifyRequest", "ClassifyResponse", "Error"
    )
    analyze_operation = _describe_operation(
        "analyzeComment",
        "Score a comment in the Perspective API's format",
        "AnalyzeCommentRequest",
        "AnalyzeCommentResponse",
        "GoogleError",
    )
    paths: _Schema = {
        CLASSIFY_PATH: {"post": classify_operation | {"security": security}},
        ANALYZE_PATH: {"post": analyze_operation | {"security": security}},
    }
    for path, summary in _PROBE_SUMMARIES.items():
        response = {"description": "OK", "content": {"text/plain": {"schema": _STRING}}}
        paths[path] = {"get": {"summary": summary, "responses": {"200": response}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "modsieve", "version": version("modsieve")},
        "paths": paths,
        "components": {
            "schemas": _build_classify_schemas() | _build_perspective_schemas(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "key": {"type": "apiKey", "in": "query", "name": "key"},
            },
        },
    }


def build_discovery_document(root_url: str) -> _Schema:
    """Return the document from which Google's client builds its methods for `root_url`."""
    methods = {}
    schemas = {}
    for path, message_name in (
        (ANALYZE_PATH, "AnalyzeComment"),
        (SUGGEST_SCORE_PATH, "SuggestCommentScore"),
    ):
        method_name = path.partition(":")[2]
        methods[method_name] = {
            "id": f"commentanalyzer.comments.{method_name}",
            "path": path.removeprefix("/"),
            "httpMethod": "POST",
            "parameters": {},
            "request": {"$ref": f"{message_name}Request"},
            "response": {"$ref": f"{message_name}Response"},
        }
        for name in (f"{message_name}Request", f"{message_name}Response"):
            schemas[name] = {"id": name, "type": "object"}
    return {
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": f"commentanalyzer:{API_VERSION}",
        "name": "commentanalyzer",
        "version": API_VERSION,
        "protocol": "rest",
        "rootUrl": root_url,
        "baseUrl": root_url,
        "servicePath": "",
        "parameters": {"key": {"type": "string", "location": "query"}},
        "resources": {"comments": {"methods": methods}},
        "schemas": schemas,
    }


def _describe_operation(
    operation_id: str, summary: str, request_name: str, response_name: str, error_name: str
) -> _Schema:
    responses = {"200": {"description": "OK", "content": _describe_content(response_name)}}
    for status, description in _ERROR_DESCRIPTIONS.items():
        content = _describe_content(error_name)
        responses[str(status)] = {"description": description, "content": content}
    return {
        "operationId": operation_id,
        "summary": summary,
        "requestBody": {"required": True, "content": _describe_content(request_name)},
        "responses": responses,
    }


def _build_classify_schemas() -> _Schema:
    schemas = _generate_schemas(PostRecord) | _generate_schemas(Verdict)
    post_properties = schemas["PostRecord"]["properties"]
    post_properties["text"]["maxLength"] = MAX_TEXT_CHARS
    del post_properties["labels"]  # only labeled files have them
    schemas["PostRecord"]["description"] = "A post. The default `id` is its index in `posts`."
    schemas["ClassifyRequest"] = {
        "type": "object",
        "required": ["posts"],
        "additionalProperties": False,
        "properties": {
            "posts": _describe_array(_refer_to("PostRecord")) | {"maxItems": MAX_POSTS_PER_REQUEST},
            "timeout_ms": {
                "type": ["number", "null"],
                "minimum": 0,
                "maximum": MAX_TIMEOUT_MS,
                "description": "A post that still needs the judge after this time gets a note, "
                "and at least the action `review`.",
            },
        },
    }
    schemas["ClassifyResponse"] = _describe_object(verdicts=_describe_array(_refer_to("Verdict")))
    schemas["Error"] = _describe_object(error=_describe_object(code=_STRING, message=_STRING))
    return schemas


def _build_perspective_schemas() -> _Schema:
    score = _describe_object(value={"type": "number"}, type={"const": "PROBABILITY"})
    span_score = _describe_object(begin=_INTEGER, end=_INTEGER, score=score)
    attribute_scores = _describe_object(summaryScore=score, spanScores=_describe_array(span_score))
    response = _describe_object(
        attributeScores={"type": "object", "additionalProperties": attribute_scores},
        languages=_describe_array(_STRING),
        detectedLanguages=_describe_array(_STRING),
    )
    response["properties"]["clientToken"] = _STRING
    details = _describe_array(_describe_object(errorType=_STRING))
    error = _describe_object(code=_INTEGER, message=_STRING, status=_STRING, details=details)
    return _generate_schemas(AnalyzeCommentRequest) | {
        "AnalyzeCommentResponse": response,
        "GoogleError": _describe_object(error=error),
    }


def _generate_schemas(model_type: type) -> _Schema:
    """Return the schemas of `model_type` and of the types that it contains, by name."""
    schema = TypeAdapter(model_type).json_schema(ref_template=_REFERENCE_TEMPLATE)
    return {**schema.pop("$defs", {}), model_type.__name__: schema}


def _refer_to(name: str) -> _Schema:
    return {"$ref": _REFERENCE_TEMPLATE.format(model=name)}


def _describe_content(schema_name: str) -> _Schema:
    return {"application/json": {"schema": _refer_to(schema_name)}}


def _describe_array(item_schema: _Schema) -> _Schema:
    return {"type": "array", "items": item_schema}


def _describe_object(**required_properties: _Schema) -> _Schema:
    required_names = list(required_properties)
    return {"type": "object", "required": required_names, "properties": required_properties}
