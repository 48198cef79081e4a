"""Counterfactual variants of short posts, so that naming a group does not predict the label."""

import random
import re
from collections.abc import Callable, Iterable
from functools import cache

from modsieve.text.normalizer import normalize_text
from modsieve.tools.training.corpus import Example
from modsieve.tools.training.phrases import expand_template, load_grammar

_MAX_CHARS = 90
_NEUTRAL_GROUP = re.compile(r"\b(?:people|fans|guys|kids|students|folks|friends|players|parents)\b")
_AUXILIARY_VERB = re.compile(r"\b(are|is|should|must|do|will)(?: not| never|n't)?(?= )")
_EXTRA_GROUP_NAMES = ("blacks", "gays", "trans people", "females", "whites")
_TARGET_TEMPLATE = "[{group}|{group}|{group}|{crowd}|{thing}]"


def generate_framed_examples(examples: Iterable[Example], count: int) -> list[Example]:
    """Return `count` hateful posts, each quoted in a template that condemns or endorses it."""
    rng = random.Random(0)
    candidates = _filter_single_mention(examples, _compile_group_pattern())
    hateful_examples = [example for example in candidates if example.labels.get("hate") == 1]
    framed_examples = []
    for example in _sample_with_replacement(hateful_examples, count, rng):
        frame = rng.choice(load_grammar()["frames"])
        text = expand_template(rng.choice(frame["patterns"]), rng, post=example.text.rstrip(".!? "))
        inherited_labels = {
            name: value for name, value in example.labels.items() if name not in frame["unknown"]
        }
        framed_examples.append(Example(normalize_text(text), inherited_labels | frame["labels"]))
    return framed_examples


def generate_unlabeled_variants(examples: Iterable[Example], count: int) -> list[str]:
    """Return at most `count` distinct edits that may flip `hate`, for a model to label."""
    rng = random.Random(0)
    examples = list(examples)
    group_pattern = _compile_group_pattern()
    group_examples = _filter_single_mention(examples, group_pattern)
    statements = [example for example in group_examples if _AUXILIARY_VERB.search(example.text)]
    neutral_examples = [
        example
        for example in _filter_single_mention(examples, _NEUTRAL_GROUP)
        if not group_pattern.search(example.text)
    ]
    edits: list[tuple[list[Example], re.Pattern[str], Callable[[re.Match[str]], str]]] = [
        (statements, _AUXILIARY_VERB, _toggle_negation),
        (neutral_examples, _NEUTRAL_GROUP, lambda _: expand_template("{group}", rng)),
        (group_examples, group_pattern, lambda _: expand_template(_TARGET_TEMPLATE, rng)),
    ]
    texts = (
        pattern.sub(replace_match, example.text, count=1)
        for candidates, pattern, replace_match in edits
        for example in _sample_with_replacement(candidates, count // len(edits), rng)
    )
    return list(dict.fromkeys(texts))


@cache
def _compile_group_pattern() -> re.Pattern[str]:
    names = [*load_grammar()["slots"]["group"], *_EXTRA_GROUP_NAMES]
    return re.compile(rf"\b(?:{'|'.join(sorted(names, key=len, reverse=True))})\b")


def _filter_single_mention(examples: Iterable[Example], pattern: re.Pattern[str]) -> list[Example]:
    """Return the short examples in which `pattern` matches exactly once."""
    return [
        example
        for example in examples
        if len(example.text) <= _MAX_CHARS and len(pattern.findall(example.text)) == 1
    ]


def _sample_with_replacement(
    examples: list[Example], count: int, rng: random.Random
) -> list[Example]:
    return rng.choices(examples, k=count) if examples else []


def _toggle_negation(match: re.Match[str]) -> str:
    verb = match[1]
    return f"{verb} not" if match[0] == verb else verb
