"""The rule schema, and the results of matching."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from modsieve.errors import PolicyError
from modsieve.text.edits import Span

Effect = Literal["flag", "escalate", "mask"]
DialectName = Literal["amr", "potato", "potato-2021"]

MAX_NAME_CHARS = 100
_WORD_RULE_KEYS = ("also", "inside", "not_inside", "unless_quoted")


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _convert_to_examples(value: Any) -> Any:
    items = _wrap_in_list(value)
    if not isinstance(items, list):
        return value
    return [{"text": item} if isinstance(item, str) else item for item in items]


class ExamplePost(BaseModel):
    """An item of a rule's `matches` or `misses`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text: str = ""
    amr: str | None = None


StringList = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]
ExampleList = Annotated[tuple[ExamplePost, ...], BeforeValidator(_convert_to_examples)]


class Rule(BaseModel):
    """One `[[rules]]` table. docs/rules.md describes the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(min_length=1, max_length=MAX_NAME_CHARS)
    effect: Effect = "flag"
    label: str | None = None
    score: float = Field(0.9, gt=0, le=1)
    enabled: bool = True
    words: StringList = ()
    """At least one of these phrases must match."""
    graph: StringList = ()
    """All of these patterns must match."""
    dialect: DialectName = "amr"
    also: Annotated[tuple[StringList, ...], BeforeValidator(_wrap_in_list)] = ()
    """At least one phrase of every group must match too."""
    unless: StringList = ()
    """Phrases or patterns that suppress the rule if they match anywhere in the post."""
    inside: StringList = ()
    not_inside: StringList = ()
    unless_negated: bool = False
    unless_quoted: bool = False
    matches: ExampleList = ()
    misses: ExampleList = ()
    location: str = Field("", exclude=True)
    """The file and line that define the rule. Set by the loader; not a TOML key."""

    @model_validator(mode="after")
    def _check_key_combination(self) -> Self:
        if bool(self.words) == bool(self.graph):
            raise ValueError("set either `words` or `graph`")
        if self.effect == "mask" and self.label is not None:
            raise ValueError("a mask applies to every label, so it takes no `label`")
        if self.effect != "mask" and not self.label:
            raise ValueError(f"`label` is required when `effect` is {self.effect!r}")
        for key in _WORD_RULE_KEYS:
            if self.graph and getattr(self, key):
                raise ValueError(f"`{key}` is only for a rule with `words`")
        if not all(self.also):
            raise ValueError("`also` has an empty group")
        return self

    @property
    def display_name(self) -> str:
        """The rule's location and name, for messages."""
        return f"{self.location}: rule {self.name!r}".removeprefix(": ")

    def create_error(self, cause: object) -> PolicyError:
        """Return an error that names this rule and `cause`."""
        return PolicyError(f"{self.display_name}: {cause}")

    def create_match(self, spans: list[Span], subgraph: str | None = None) -> "RuleMatch":
        """Return a match of this rule at `spans`."""
        return RuleMatch(self.name, self.effect, self.label, self.score, spans, subgraph)


@dataclass(slots=True)
class RuleMatch:
    """One rule's match in one post. `modsieve rules match` serializes these field names."""

    rule: str
    effect: Effect
    label: str | None
    """None only for a mask."""
    score: float
    """The score that a flagging rule reports: its precision."""
    spans: list[Span]
    """Offsets into the normalized text."""
    subgraph: str | None = None
    """For a graph rule, the matched nodes and edges in PENMAN notation."""


@dataclass(slots=True)
class RuleResult:
    """The result of all rules for one post."""

    matches: list[RuleMatch] = field(default_factory=list)
    unchecked_labels: set[str] = field(default_factory=set)
    """Labels whose rules could not be evaluated in full. The pipeline escalates them."""
    notes: list[str] = field(default_factory=list)
    """Notes for the verdict. They contain no post text."""

    def mark_unchecked(self, rules: list[Rule], cause: str) -> None:
        """Record that `rules`, all word rules or all graph rules, were not evaluated in full."""
        labels = {rule.label for rule in rules if rule.label}
        if not labels:
            return
        rule_type = "graph" if rules[0].graph else "word"
        self.unchecked_labels |= labels
        self.notes.append(
            f"{rule_type} rules for {', '.join(sorted(labels))} were not fully checked: {cause}"
        )
