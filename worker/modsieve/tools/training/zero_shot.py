"""Pseudo-labels from the untuned judge, for offensive posts whose label is still unknown."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from modsieve.models.config import DeviceConfig
from modsieve.models.hypothesis import Hypothesis
from modsieve.tools.training.corpus import Corpus, Example
from modsieve.tools.training.recipe import Recipe, ZeroShotQuery
from modsieve.tools.training.score_cache import hash_text
from modsieve.tools.training.teacher import get_judge_logits


def apply_zero_shot_labels(
    recipe: Recipe, corpus: Corpus, work_directory: Path, device_config: DeviceConfig
) -> Corpus:
    """Return `corpus` with the labels that the recipe's zero-shot queries determine."""
    model = recipe.judge.base
    for query in recipe.zero_shot_queries:
        texts = [
            example.text
            for examples in corpus.values()
            for example in examples
            if _needs_label(query, example)
        ]
        cache_key = hash_text(repr((query.hypothesis, model)))
        cache_path = work_directory / f"{query.label}-{cache_key}.jsonl"
        logits = get_judge_logits(
            texts, model, Hypothesis(query.hypothesis), query.label, device_config, cache_path
        )
        corpus = {
            name: [assign_label(query, example, logits) for example in examples]
            for name, examples in corpus.items()
        }
    return corpus


def assign_label(query: ZeroShotQuery, example: Example, logits: Mapping[str, float]) -> Example:
    """Return `example` with the query's label, if it needs one and its logit is decisive."""
    if not _needs_label(query, example):
        return example
    logit = logits[example.text]
    if query.negative_logit <= logit <= query.positive_logit:
        return example
    value = int(logit > query.positive_logit)
    return replace(example, labels={**example.labels, query.label: value})


def _needs_label(query: ZeroShotQuery, example: Example) -> bool:
    return (
        query.label not in example.labels
        and example.labels.get("offensive") == 1
        and len(example.text) <= query.max_chars
    )
