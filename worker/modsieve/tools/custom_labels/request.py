"""The arguments of `label add`, and their validation. It does not import torch."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from modsieve.errors import PolicyError
from modsieve.policy import Label, LabelName, Policy
from modsieve.posts import Post
from modsieve.verdicts import Action

_POST_AS_SUBJECT = re.compile(
    r"(?:this|the) (?:post|text|message|comment|sentence|example|tweet) (?P<predicate>.+)",
    re.IGNORECASE,
)
_KEYS_KEPT_ON_REPLACE = {"action", "severity", "implies"}


@dataclass(frozen=True, kw_only=True)
class LabelRequest:
    """A label to train. It needs at least one of `hypothesis`, `tuned_path` and `examples`."""

    name: str
    hypothesis: str | None = None
    tuned_path: Path | None = None
    examples: list[Post] = field(default_factory=list)
    traffic: list[Post] = field(default_factory=list)
    judge_sample_size: int = 1_500
    """The maximum number of `traffic` windows that the judge labels if there are no examples."""
    meaning: str | None = None
    action: Action | None = None


def build_label_settings(
    request: LabelRequest, hypothesis_text: str | None, previous_label: Label | None
) -> dict[str, Any]:
    """Return the `Label` fields that are not trained.

    Args:
        request: The user's options.
        hypothesis_text: The sentence that the user supplied, directly or in a tuned file.
        previous_label: The label that is being replaced, if any.
    """
    settings = previous_label.model_dump(include=_KEYS_KEPT_ON_REPLACE) if previous_label else {}
    settings["meaning"] = request.meaning or _derive_meaning(
        request.name, hypothesis_text, previous_label
    )
    if request.action:
        settings["action"] = request.action
    return settings


def _derive_meaning(name: str, hypothesis_text: str | None, previous_label: Label | None) -> str:
    """Return the phrase that completes "This post ..." in explanations."""
    generic_meaning = f"breaks the {name} rule"
    if (
        previous_label
        and previous_label.meaning != generic_meaning
        and hypothesis_text in (None, previous_label.hypothesis)
    ):
        return previous_label.meaning
    if not hypothesis_text:
        return generic_meaning
    sentence = hypothesis_text.removesuffix(".")
    match = _POST_AS_SUBJECT.fullmatch(sentence)
    return match["predicate"] if match else f"matches the description “{sentence}”"


def validate_label_name(name: str, policy: Policy, *, allow_existing: bool) -> None:
    """Raise `PolicyError` if `name` is invalid, or is in `policy` and `allow_existing` is false."""
    try:
        TypeAdapter(LabelName).validate_python(name)
    except ValidationError:
        raise PolicyError(
            f"invalid label name {name!r}: use up to 40 lowercase letters, digits, - and _, "
            "starting with a letter"
        ) from None
    if name in policy.labels and not allow_existing:
        raise PolicyError(f"the policy already has the label {name}: pass --replace to retrain it")
