"""The output types. Most have no slots, because orjson serializes a `__dict__` faster."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import orjson

from modsieve.posts import Source

Action = Literal["allow", "review", "block"]
Stage = Literal["rules", "screen", "judge"]

ACTIONS: tuple[Action, ...] = get_args(Action)
"""In order of increasing severity."""
STAGES: tuple[Stage, ...] = get_args(Stage)
"""In the order in which a post reaches them."""


@dataclass(kw_only=True)
class SpanEvidence:
    """Words of the post. Offsets count code points in the original text, or in `field` if set."""

    kind: Literal["span"] = "span"
    start: int
    end: int
    text: str
    stage: Stage
    field: str | None = None


@dataclass(kw_only=True)
class RuleEvidence:
    """A rule that matched, and the words that it matched."""

    kind: Literal["rule"] = "rule"
    name: str
    words: list[str]
    subgraph: str | None = None


@dataclass(kw_only=True)
class PrototypeEvidence:
    """The post's cosine with the label's `flagged` and `harmless` prototypes."""

    kind: Literal["prototype"] = "prototype"
    layer: int
    similarities: dict[str, float]


@dataclass(kw_only=True)
class HypothesisEvidence:
    """The probability, from the judge, that the post entails the hypothesis `text`."""

    kind: Literal["hypothesis"] = "hypothesis"
    text: str
    entailment: float


Evidence = SpanEvidence | RuleEvidence | PrototypeEvidence | HypothesisEvidence


@dataclass
class LabelVerdict:
    """The result for one label. Only a flagged label has evidence."""

    flagged: bool
    score: float
    """A calibrated probability, comparable across stages."""
    stage: Stage
    layer: int | None = None
    """The screen layer that decided the label, counted from 1."""
    evidence: list[Evidence] = field(default_factory=list)


@dataclass(frozen=True)  # orjson is faster without slots
class PolicyId:
    """A policy's name, and a hash of its settings and files."""

    name: str
    version: str


@dataclass(kw_only=True)
class Verdict:
    """The result for one post."""

    schema: Literal[1] = 1
    id: str
    """A hash of source, content and policy version: a repeated verdict has the same one."""
    post_id: str | None
    action: Action
    priority: float
    explanation: str
    labels: dict[str, LabelVerdict]
    policy: PolicyId
    source: Source | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    language: str | None = None
    """Set only when the post is clearly not English, so that the models could not check it."""
    notes: list[str] = field(default_factory=list)
    """Anything that limited the check, such as a broken `amr` field."""
    audit_rate: float | None = None
    """Set on an allowed post sampled for review at random: its sampling probability."""
    community: str | None = None
    """The post's community."""

    @property
    def needs_review(self) -> bool:
        """Whether the worker also publishes a review record."""
        return self.action != "allow" or self.audit_rate is not None

    def to_json(self) -> bytes:
        """Serialize as UTF-8 JSON."""
        return orjson.dumps(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form as plain dicts and lists."""
        return dict(orjson.loads(self.to_json()))

    def with_text(self, text: str, timestamp: int | None = None) -> "ReviewRecord":
        """Return the review record for this verdict."""
        verdict_fields = {name: getattr(self, name) for name in _VERDICT_FIELDS}
        return ReviewRecord(text=text, timestamp=timestamp, **verdict_fields)


_VERDICT_FIELDS = tuple(Verdict.__dataclass_fields__)


@dataclass(kw_only=True)
class ReviewRecord(Verdict):
    """All that a moderation queue needs: the verdict and the post's text."""

    text: str
    timestamp: int | None = None
    """The input record's Kafka timestamp, in milliseconds."""
