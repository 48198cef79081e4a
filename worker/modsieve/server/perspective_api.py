"""The request, response and error formats of the Perspective API's `comments:analyze`."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.records import FieldMap, to_json_safe
from modsieve.server.api_error import ApiError, redact_name
from modsieve.server.classifier import AsyncClassifier
from modsieve.verdicts import LabelVerdict, SpanEvidence, Verdict

API_VERSION = "v1alpha1"
ANALYZE_PATH = f"/{API_VERSION}/comments:analyze"
SUGGEST_SCORE_PATH = f"/{API_VERSION}/comments:suggestscore"
DISCOVERY_PATH = "/$discovery/rest"

ATTRIBUTE_LABELS = {
    "TOXICITY": ("offensive",),
    "SEVERE_TOXICITY": ("hate", "threat"),
    "IDENTITY_ATTACK": ("hate",),
    "INSULT": ("abuse",),
    "PROFANITY": ("profane",),
    "THREAT": ("threat",),
}
"""An attribute's score is the highest score of its labels."""

_SUPPORTED_LANGUAGE = "en"
_POST_FIELDS = FieldMap(community="communityId")
_ERROR_DETAIL_TYPE = "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}

_LanguageTag = Annotated[str, Field(pattern=r"^[A-Za-z]{2,8}([-_][A-Za-z0-9]{1,8}){0,4}$")]


class _Message(BaseModel):
    """Follows Protocol Buffers' JSON mapping: either spelling of a name, and null as unset."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item is not None}


class TextEntry(_Message):
    """The comment. Markup is removed from either type."""

    text: str = ""
    type: Literal["TEXT_TYPE_UNSPECIFIED", "PLAIN_TEXT", "HTML"] = "PLAIN_TEXT"


class AttributeParameters(_Message):
    """Options for one attribute. An attribute that scores below the threshold is omitted."""

    score_type: str = "PROBABILITY"
    score_threshold: float = Field(0, allow_inf_nan=False)


class AnalyzeCommentRequest(_Message):
    """`context`, `doNotStore` and `sessionId` are ignored."""

    comment: TextEntry = TextEntry()
    requested_attributes: dict[str, AttributeParameters | None] = {}
    languages: list[_LanguageTag] = Field([], max_length=32)
    span_annotations: bool = False
    drop_unsupported_attributes: bool = False
    community_id: str = ""
    client_token: str = ""
    context: dict[str, Any] = {}
    do_not_store: bool = False
    session_id: str = ""


async def analyze_comment(
    classifier: AsyncClassifier, document: dict[str, Any], arrival_time: float
) -> dict[str, Any]:
    """Return the response to the request `document`, which arrived at `arrival_time`.

    Raises:
        ApiError: If the request is invalid or unsupported, or the comment cannot be checked.
    """
    request = _parse_request(document)
    post = _create_post(request)
    attribute_labels = _resolve_attributes(request, classifier.get_policy().labels)
    unsupported_languages = [
        tag
        for tag in request.languages
        if tag.lower().replace("_", "-").partition("-")[0] != _SUPPORTED_LANGUAGE
    ]
    if unsupported_languages or not attribute_labels:
        _reject_languages(request, unsupported_languages)
        return _build_response(request, {}, detected_language=None)

    (verdict,) = await classifier.classify([post], arrival_time)
    labels = _select_labels(request, verdict)
    is_flagged = any(label.flagged for label in labels.values())
    # This format cannot say "needs review", so a low score from a partial check is an error.
    if verdict.language and not (request.languages and is_flagged):
        _reject_languages(request, [verdict.language])
        labels = {}
    elif verdict.notes and verdict.action != "allow" and not is_flagged:
        message = f"Comment could not be checked in full: {'; '.join(verdict.notes)}"
        raise ApiError(400, "comment_not_checked", message)
    attribute_scores = {}
    for attribute, label in labels.items():
        parameters = request.requested_attributes[attribute]
        if parameters is None or label.score >= parameters.score_threshold:
            attribute_scores[attribute] = _build_scores(label, post.text, request.span_annotations)
    return _build_response(request, attribute_scores, verdict.language or _SUPPORTED_LANGUAGE)


def format_error(error: ApiError) -> dict[str, Any]:
    """Return the response body for `error`, in the format of Google's APIs."""
    detail = {"@type": _ERROR_DETAIL_TYPE, "errorType": error.code.upper(), **error.details}
    return {
        "error": {
            "code": error.status,
            "message": str(error),
            "status": _STATUS_NAMES.get(error.status, "INVALID_ARGUMENT"),
            "details": [detail],
        }
    }


def _parse_request(document: dict[str, Any]) -> AnalyzeCommentRequest:
    try:
        request = AnalyzeCommentRequest.model_validate(to_json_safe(document))
    except PostError as error:
        raise ApiError(400, error.code, str(error)) from None
    except ValidationError as error:
        detail = error.errors(include_url=False, include_input=False)[0]
        location = ".".join(map(redact_name, detail["loc"]))
        message = f"Invalid value at '{location}': {detail['msg']}"
        raise ApiError(400, "invalid_request", message) from None
    if not request.comment.text:
        raise ApiError(400, "comment_empty", "Comment must be non-empty.")
    if not request.requested_attributes:
        raise ApiError(400, "no_requested_attributes", "Missing requested_attributes.")
    return request


def _create_post(request: AnalyzeCommentRequest) -> Post:
    try:
        return _POST_FIELDS.to_post(
            {"text": request.comment.text, "communityId": request.community_id}
        )
    except PostError as error:
        if error.code == "text_too_long":
            raise ApiError(400, "comment_too_long", f"Comment text too long: {error}") from None
        raise ApiError(400, error.code, str(error)) from None


def _resolve_attributes(
    request: AnalyzeCommentRequest, label_names: Collection[str]
) -> dict[str, tuple[str, ...]]:
    """Return the labels of the requested attributes that a policy with `label_names` supports."""
    supported_attributes: dict[str, tuple[str, ...]] = {
        name.upper(): (name,) for name in label_names
    }
    for attribute, names in ATTRIBUTE_LABELS.items():
        if all(name in label_names for name in names):
            supported_attributes[attribute] = names
    attribute_labels = {}
    for attribute, parameters in request.requested_attributes.items():
        if parameters and parameters.score_type not in ("PROBABILITY", "SCORE_TYPE_UNSPECIFIED"):
            message = f"Requested score type {redact_name(parameters.score_type)} is not supported."
            raise ApiError(400, "unsupported_score_type", message)
        if attribute in supported_attributes:
            attribute_labels[attribute] = supported_attributes[attribute]
        elif not request.drop_unsupported_attributes:
            message = f"Unknown requested attribute: {redact_name(attribute)}"
            raise ApiError(400, "unknown_attribute", message)
    return attribute_labels


def _select_labels(request: AnalyzeCommentRequest, verdict: Verdict) -> dict[str, LabelVerdict]:
    """Resolve the attributes again, because the policy may have been reloaded meanwhile."""
    return {
        attribute: max((verdict.labels[name] for name in names), key=lambda label: label.score)
        for attribute, names in _resolve_attributes(request, verdict.labels).items()
    }


def _reject_languages(request: AnalyzeCommentRequest, languages: list[str]) -> None:
    """Raise for unsupported `languages`, unless the request asks to drop the attributes."""
    if request.drop_unsupported_attributes:
        return
    attribute = next(iter(request.requested_attributes))
    detail = {"detectedLanguages": languages, "attribute": attribute}
    raise ApiError(
        400,
        "language_not_supported_by_attribute",
        f"Attribute {attribute} does not support request languages: {', '.join(languages)}",
        {"languageNotSupportedByAttributeError": detail},
    )


def _build_scores(label: LabelVerdict, text: str, has_span_annotations: bool) -> dict[str, Any]:
    """Score the label's evidence spans if they are requested and exist, or else the whole text."""
    spans = set()
    if has_span_annotations:
        spans = {(item.start, item.end) for item in label.evidence if type(item) is SpanEvidence}
    score = {"value": label.score, "type": "PROBABILITY"}
    span_scores = [
        {"begin": _to_utf16_offset(text, start), "end": _to_utf16_offset(text, end), "score": score}
        for start, end in sorted(spans) or [(0, len(text))]
    ]
    return {"spanScores": span_scores, "summaryScore": score}


def _to_utf16_offset(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le")) // 2


def _build_response(
    request: AnalyzeCommentRequest, attribute_scores: dict[str, Any], detected_language: str | None
) -> dict[str, Any]:
    detected_languages = [detected_language] if detected_language else []
    response: dict[str, Any] = {
        "attributeScores": attribute_scores,
        "languages": request.languages or detected_languages,
        "detectedLanguages": detected_languages,
    }
    if request.client_token:
        response["clientToken"] = request.client_token
    return response
