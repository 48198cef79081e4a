"""The policy file's keys, as pydantic models."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from modsieve.errors import PolicyError, format_validation_error
from modsieve.file_utils import hash_file
from modsieve.verdicts import Action, PolicyId

Probability = Annotated[float, Field(ge=0, le=1)]
LabelName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,39}$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelConfig(_Table):
    """A base model: a hub name at a revision, or a local directory."""

    model: str
    revision: str | None = None
    weights: FilePath | None = None
    """Fine-tuned tensors that replace the base model's."""


class AmrParserConfig(_Table):
    """The parser for graph rules."""

    model: str
    """An amrlib model directory."""
    beams: int = Field(1, ge=1)
    batch_size: int = Field(8, ge=1)


class Calibration(_Table):
    """Maps raw model outputs to log-odds, and sets the screen's exit thresholds."""

    screen: list[tuple[FiniteFloat, FiniteFloat]] = []
    """Slope and intercept for the cosine margin at each layer."""
    exits: list[tuple[Probability, Probability]] = []
    """At each layer, the label exits below the first probability or above the second."""
    judge: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (1.0, 0.0, 0.0)
    """Weights of the judge's logit and of the screen's log-odds, and an intercept."""
    window_penalty: float = Field(0.15, ge=0)
    """Log-odds subtracted per unit of ln(window count), so that length alone flags nothing."""

    @model_validator(mode="after")
    def _check_layer_counts(self) -> Self:
        if len(self.exits) != len(self.screen):
            raise ValueError("`screen` and `exits` must each have one pair for every layer")
        return self


class Vote(_Table):
    """Logistic regression over the models' probability and whether a flagging rule matched."""

    model: FiniteFloat
    rule: FiniteFloat
    intercept: FiniteFloat


class Label(_Table):
    """One label's models, thresholds and action."""

    meaning: str
    """Completes "This post ...", as in "attacks people for a protected trait"."""
    action: Action = "review"
    severity: Probability = 0.5
    threshold: float = Field(0.5, gt=0, lt=1)
    block_threshold: Probability | None = None
    implies: list[LabelName] = []
    """Labels that are flagged whenever this one is."""
    prototypes: FilePath | None = None
    screen: ModelConfig | None = None
    """The encoder that produced the prototypes, if it is not the policy's."""
    hypothesis: str | None = None
    tuned: FilePath | None = None
    """A soft prompt, and optionally an adapter and heads, tuned for `hypothesis`."""
    judge: bool = True
    """Whether windows that do not exit go to the judge. If false, the last screen layer decides."""
    vote: Vote | None = None
    """If unset, a flagging rule decides the label: the result is the union of rules and models."""
    calibration: Calibration = Calibration()

    @model_validator(mode="after")
    def _check_dependencies(self) -> Self:
        if self.prototypes and not self.calibration.screen:
            raise ValueError("prototypes need a calibration: run `modsieve calibrate`")
        if self.tuned and not self.hypothesis:
            raise ValueError("`tuned` needs the `hypothesis` that it was tuned for")
        return self


class LabelOverride(_Table):
    """The label settings that a community may replace."""

    action: Action | None = None
    severity: Probability | None = None
    threshold: float | None = Field(None, gt=0, lt=1)
    block_threshold: Probability | None = None


class Community(_Table):
    """Overrides for posts whose `community` is this table's name."""

    labels: dict[LabelName, LabelOverride] = {}


class Policy(_Table):
    """A validated policy, with `extend` resolved and absolute paths."""

    format: Literal[1] = 1
    name: str = Field(min_length=1, max_length=100)
    screen: ModelConfig | None = None
    judge: ModelConfig | None = None
    amr: AmrParserConfig | None = None
    rules: list[FilePath] = []
    labels: dict[LabelName, Label] = Field(min_length=1)
    other_language: Action = "allow"
    """The minimum action for a post that is detected as not English."""
    audit_rate: Probability = 0.0
    """The fraction of allowed posts sampled for review, to measure recall."""
    communities: dict[str, Community] = {}

    @model_validator(mode="after")
    def _check_communities(self) -> Self:
        for name, community in self.communities.items():
            unknown_labels = community.labels.keys() - self.labels.keys()
            if unknown_labels:
                raise ValueError(
                    f"communities.{name}.labels names labels that the policy does not have: "
                    f"{sorted(unknown_labels)}"
                )
        return self

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for name, label in self.labels.items():
            unknown_labels = set(label.implies) - (set(self.labels) - {name})
            if unknown_labels:
                raise ValueError(
                    f"labels.{name}.implies names no other label: {sorted(unknown_labels)}"
                )
            if label.prototypes and not (label.screen or self.screen):
                raise ValueError(f"labels.{name} has prototypes, so the policy needs a [screen]")
            if label.hypothesis and not label.prototypes and not self.is_judged(name):
                raise ValueError(f"labels.{name} has only a hypothesis, so it needs the [judge]")
            if not (label.prototypes or label.hypothesis or self.rules):
                raise ValueError(f"labels.{name} needs prototypes, a hypothesis or rules")
        return self

    def get_labels(self, community: str | None) -> dict[str, Label]:
        """Return the labels with the overrides for `community` applied, if it has any."""
        labels = dict(self.labels)
        if community in self.communities:
            for name, override in self.communities[community].labels.items():
                settings = override.model_dump(exclude_none=True)
                labels[name] = labels[name].model_copy(update=settings)
        return labels

    def is_judged(self, name: str) -> bool:
        """Return whether the label `name` can be routed to the judge."""
        label = self.labels[name]
        return bool(self.judge and label.judge and label.hypothesis)

    def list_models(self) -> list[ModelConfig]:
        """Return the distinct models that the policy references."""
        models = [self.screen, self.judge, *(label.screen for label in self.labels.values())]
        return list(dict.fromkeys(filter(None, models)))

    def iter_files(self) -> Iterator[Path]:
        """Yield every file that the policy references, possibly with duplicates."""
        yield from self.rules
        yield from (model.weights for model in self.list_models() if model.weights)
        for label in self.labels.values():
            yield from filter(None, (label.prototypes, label.tuned))

    def with_overrides(self, **overrides: Any) -> "Policy":
        """Return a copy with `overrides` merged in, table by table, as `extend` merges them.

        Raises:
            PolicyError: If the result is invalid.
        """
        return validate_policy(merge_tables(self.model_dump(), overrides), self.name)

    @cached_property
    def id(self) -> PolicyId:
        """The name, and a hash of the settings and file contents that is independent of paths."""
        file_hashes = {path: hash_file(path) for path in set(self.iter_files())}
        content = orjson.dumps(
            self.model_dump(exclude_defaults=True), file_hashes.__getitem__, orjson.OPT_SORT_KEYS
        )
        return PolicyId(self.name, hashlib.sha256(content).hexdigest()[:16])


def validate_policy(table: dict[str, Any], source_name: str) -> Policy:
    """Validate a parsed TOML table.

    Raises:
        PolicyError: If it is invalid. The message starts with `source_name`.
    """
    try:
        return Policy.model_validate(table)
    except ValidationError as error:
        raise PolicyError(f"{source_name}: {format_validation_error(error)}") from None


def merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge recursively. A value that is not a table replaces the base value."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge_tables(base[key], value)
        else:
            merged[key] = value
    return merged
